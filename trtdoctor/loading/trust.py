"""What may be handed to the runtime. TensorRT loads the code in a plan before it checks anything."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from trtdoctor.engine.directory import Engine

_SECTIONS_WITHOUT_CODE = frozenset({"ENGN", "WGHT"})


def why_not_to_load(engine: Engine, is_trusted: bool) -> str | None:
    if not engine.plans:
        return "there is no plan to load"
    for plan in engine.plans:
        name = plan.file.name
        if plan.file.kind != "file":
            return f"{name} is not there to load"
        if not os.path.isfile(plan.file.real):
            return f"{name} is not on this machine; download the engine first"
        if is_trusted:
            continue
        if plan.embeds_plugins or plan.embeds_runtime:
            code = "a plugin library" if plan.embeds_plugins else "its own runtime"
            return f"{name} carries {code}, which TensorRT would run; if you trust it, add --trust-plans"
        is_plain = plan.sections is not None and _SECTIONS_WITHOUT_CODE.issuperset(plan.sections)
        if plan.kind in ("plan", "tensorrt-rtx") and not is_plain:
            return f"whether {name} carries code cannot be read; if you trust it, add --trust-plans"
    return None


def why_not_to_read_adapters(engine: Engine) -> str | None:
    """Whatever is not safetensors goes to pickle, and a path out of the folder leads to files nobody examined."""
    names = [one.file.name for one in engine.weights if one.purpose == "lora"]
    if not all(name in ("adapter_config.json", "adapter_model.safetensors") for name in names):
        return "its LoRA adapter is a pickle, which can run code (--trust-plans allows that)"
    if engine.config and any(".." in path.split("/") for path in engine.config.lora_paths):
        return "its LoRA adapter lies outside its folder (--trust-plans allows that)"
    return None


@contextmanager
def linked_folder(engine: Engine) -> Iterator[str]:
    """Only the files that were examined, so that the runtime cannot pick a plan that was not.

    The links also stand in for those that only --mount resolves.
    """
    assert engine.config_file is not None
    files = [engine.config_file.file, *(plan.file for plan in engine.plans), *(one.file for one in engine.weights)]
    with tempfile.TemporaryDirectory(prefix="trtdoctor-") as folder:
        for file in files:
            link = os.path.normpath(os.path.join(folder, os.path.relpath(file.path, engine.path)))
            if link.startswith(folder + os.sep) and not os.path.lexists(link):
                os.makedirs(os.path.dirname(link), exist_ok=True)
                os.symlink(os.path.abspath(file.real), link)
        yield folder
