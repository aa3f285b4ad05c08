"""Puts the files into the output folder: all of them or none, and over nothing that is there."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress

from trtdoctor.repair.files import existing_parent
from trtdoctor.repair.refusal import Refused, bad_input, os_reason
from trtdoctor.wording import listing

_ADVICE = "Give --output another folder."


def write_files(folder: str, files: Mapping[str, bytes]) -> None:
    tops = list(dict.fromkeys(name.partition("/")[0] for name in files))
    if os.path.lexists(folder) and not os.path.isdir(folder):
        raise Refused(bad_input(f"{folder} exists, and is not a folder.", _ADVICE, where=folder))
    if taken := [top for top in tops if os.path.lexists(os.path.join(folder, top))]:
        message = f"{folder} already holds {listing(taken)}, and launch overwrites nothing."
        raise Refused(bad_input(message, "Give --output another folder, or remove those first.", where=folder))
    moved: list[str] = []
    try:
        with tempfile.TemporaryDirectory(prefix=".trtdoctor-", dir=existing_parent(folder)) as staging:
            for name, content in files.items():
                _write(os.path.join(staging, name), content)
            os.makedirs(folder, exist_ok=True)
            for top in tops:
                os.rename(os.path.join(staging, top), os.path.join(folder, top))
                moved.append(os.path.join(folder, top))
    except OSError as error:
        for path in moved:
            with suppress(OSError):
                shutil.rmtree(path) if os.path.isdir(path) else os.remove(path)
        raise Refused(bad_input(f"{folder} cannot be written: {os_reason(error)}.", _ADVICE, where=folder)) from error


def _write(path: str, content: bytes) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    mode = 0o777 if path.endswith(".sh") else 0o666
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(content)
