"""The process that touches NVIDIA's libraries. It is run by path, and imports nothing of trtdoctor.

Usage: worker.py EVENTS deserialize PLUGINS HOST_CODE PLAN...
       worker.py EVENTS generate SESSION FOLDER HAS_BEAMS

Each step appends one JSON line to EVENTS, so that the parent knows how far a crash got.
"""

import importlib
import importlib.util
import json
import mmap
import os
import sys
from typing import Any

RUNTIMES = ("tensorrt", "tensorrt_bindings", "tensorrt_lean", "tensorrt_lean_bindings")
PROMPT, NEW_TOKENS = [1, 2, 3, 4], 4
_MAX_MESSAGES = 20


def tell(kind: str, **values: object) -> None:
    with open(sys.argv[1], "a", encoding="ascii") as events:
        events.write(json.dumps({"kind": kind, **values}) + "\n")


def import_runtime() -> Any:
    problems = []
    for name in filter(importlib.util.find_spec, RUNTIMES):
        try:
            module = importlib.import_module(name)
        except Exception as error:
            problems.append(f"{name} cannot be imported ({error})")
            continue
        if hasattr(module, "Runtime"):  # a mere folder of that name imports too
            return module
    tell("unavailable", text="; ".join(problems))
    sys.exit()


def import_plugins() -> None:
    """Importing tensorrt_llm registers its plugins."""
    if importlib.util.find_spec("tensorrt_llm") is None:
        return
    try:
        tell("plugins", version=str(importlib.import_module("tensorrt_llm").__version__))
    except Exception as error:
        tell("no-plugins", text=f"tensorrt_llm cannot be imported ({error})")


def deserialize(with_plugins: bool, host_code: bool, paths: list[str]) -> None:
    # Otherwise the plugins of one rank wait for the other ranks, which this process does not have.
    os.environ["IS_BUILDING"] = "1"
    tensorrt = import_runtime()
    tell("runtime", text=tensorrt.__name__, version=str(tensorrt.__version__))
    if with_plugins:
        import_plugins()
    messages: list[str] = []

    class Logger(tensorrt.ILogger):  # type: ignore[name-defined,misc]
        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(tensorrt.ILogger.WARNING):
                level = "W" if int(severity) == int(tensorrt.ILogger.WARNING) else "E"
                messages.append(f"[TRT] [{level}] {message}")
                print(messages[-1], flush=True)

    logger = Logger()
    runtime = tensorrt.Runtime(logger)
    if hasattr(tensorrt, "init_libnvinfer_plugins"):
        tensorrt.init_libnvinfer_plugins(logger, "")
    if host_code:
        runtime.engine_host_code_allowed = True
    for path in paths:
        tell("plan", text=path)
        messages.clear()
        loaded = loads(runtime, path)
        tell("loaded" if loaded else "refused", text=path, messages=messages[:_MAX_MESSAGES])


def loads(runtime: Any, path: str) -> bool:
    """The engine is dropped at once, so one GPU can try every rank."""
    with open(path, "rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if os.path.getsize(path) else b""
    return runtime.deserialize_cuda_engine(data) is not None


def generate(session: str, folder: str, has_beams: bool) -> None:
    import tensorrt_llm
    import tensorrt_llm.runtime

    torch = importlib.import_module("torch")
    rank = tensorrt_llm.mpi_rank()
    # The executor refuses a request whose beam width is not its own.
    options = {"max_beam_width": 1} if has_beams and session == "ModelRunnerCpp" else {}
    tell("session", text=session)
    runner = getattr(tensorrt_llm.runtime, session).from_dir(engine_dir=folder, rank=rank, **options)
    prompt = [torch.tensor(PROMPT, dtype=torch.int32)]
    outputs = runner.generate(
        prompt, max_new_tokens=NEW_TOKENS, end_id=0, pad_id=0, return_dict=True, output_sequence_lengths=True
    )
    if rank == 0:
        length = int(outputs["sequence_lengths"][0][0])
        tell("generated", tokens=[int(token) for token in outputs["output_ids"][0][0][len(PROMPT) : length]])


def main() -> None:
    try:
        if sys.argv[2] == "generate":
            generate(sys.argv[3], sys.argv[4], sys.argv[5] == "True")
        else:
            deserialize(sys.argv[3] == "True", sys.argv[4] == "True", sys.argv[5:])
    except (ImportError, AttributeError, TypeError, MemoryError) as error:
        # These come from the installation, or from a release whose calls differ from those made here.
        tell("unusable", text=f"{type(error).__name__}: {error}")
        raise


if __name__ == "__main__":
    main()
