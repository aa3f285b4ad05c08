"""Prints what this Python can build with. The arguments are folders that may hold the converter scripts."""

import glob
import json
import os
import sys
import sysconfig
from importlib import import_module
from importlib.util import find_spec
from typing import Any

MARK = "trtdoctor-probe "  # tensorrt_llm and an image's entrypoint print lines of their own


def facts(roots: list[str]) -> dict[str, Any]:
    if find_spec("tensorrt_llm") is None:
        return {"error": "it has no tensorrt_llm"}
    try:
        versions = {
            name: import_module(package).__version__
            for name, package in (("trtllm", "tensorrt_llm"), ("tensorrt", "tensorrt"))
        }
        has_builder = find_spec("tensorrt_llm.commands.build") is not None
        cuda = import_module("torch").cuda
        major, minor = cuda.get_device_capability(0) if cuda.is_available() else (0, 0)
    except Exception as error:
        return {"error": f"importing tensorrt_llm fails with {type(error).__name__}: {error}"}
    if not has_builder:
        return {"error": f"its tensorrt_llm {versions['trtllm']} has no trtllm-build"}
    patterns = ("*/convert_checkpoint.py", "models/*/*/convert_checkpoint.py", "quantization/quantize.py")
    return {
        **versions,
        "sm": major * 10 + minor or None,
        "programs": sysconfig.get_path("scripts"),
        "scripts": [path for root in roots for pattern in patterns for path in glob.glob(os.path.join(root, pattern))],
    }


if __name__ == "__main__":
    print("\n" + MARK + json.dumps(facts(sys.argv[1:])))
