"""Finds the plugins that a plan uses. No table lists them, so this reads its layer records."""

import re

from trtdoctor.engine.plan import Plan
from trtdoctor.storage.backend import StorageError
from trtdoctor.storage.view import Storage

MAX_SCAN_BYTES = 256 << 20
_CHUNK = 4 << 20
_OVERLAP = 1024  # longer than any match

_STRING = rb"\x18\x80\x01\x00.\x00{7}\x01\x80\x0c\x80\x01\x00.\x00{7}"
# A plugin layer holds three strings in a row: name, version and namespace.
_RECORD = re.compile(
    _STRING + rb"([A-Za-z_][\w:.-]{0,254})" + _STRING + rb"\d[\w.]{0,15}" + _STRING + rb"([\w:.-]{0,255})", re.DOTALL
)


def scan_plugins(storage: Storage, plan: Plan) -> tuple[tuple[str, str], ...] | None:
    """Namespace and name of each plugin found. Finding none proves nothing, so that is None."""
    if plan.layers is None:
        return None
    start, end = plan.layers
    end = min(end, start + MAX_SCAN_BYTES)
    found: set[tuple[str, str]] = set()
    for offset in range(start, end, _CHUNK):
        try:
            chunk = storage.read(plan.file, offset, min(_CHUNK + _OVERLAP, end - offset))
        except StorageError:
            return None
        for match in _RECORD.finditer(chunk):
            if match.start() < _CHUNK:
                # The next token can start with a letter's byte; the stated length says where the text ends.
                namespace = match[2][: chunk[match.start(2) - 8]]
                found.add((namespace.decode(), match[1].decode()))
    return tuple(sorted(found)) or None
