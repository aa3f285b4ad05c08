"""Reads back what launch wrote, and finds the programs that .ci/install/launch.sh installs."""

import csv
import io
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from google.protobuf import text_format
from ruamel.yaml import YAML
from tritonclient.grpc import model_config_pb2

from tests.support.engines import write

DOUBLES = Path(__file__).parent / "doubles"
TOOLS = Path(os.environ.get("TOOLS", Path.home() / ".cache/trtdoctor-ci"))
FORMS = ("docker", "compose", "kubernetes")
ODD_NAME = "a \"b\" 'c' $HOME $(touch pwned) `id` ${x},y=z: #1 \\n\nnext é"
NIM_ROW = "[[nim]]\nversions = ['1.8.3']\nimage = 'nvcr.io/nim/meta/llama:{version}'\ntrtllm = '0.17.0.post1'\n"
# Each kind of server: the engine's builder, and the arguments that choose it.
SERVERS = {
    "tgi": ("0.17.0.post1", "--target", "tgi:3.3.4"),
    "triton": ("0.17.0.post1", "--target", "triton:25.02"),
    "trtllm-serve": ("1.2.0", "--target", "trtllm:1.2.0"),
    "ray": ("1.2.0", "--target", "trtllm:1.2.0", "--server", "ray"),
    "nim": ("0.17.0.post1", "--target", "nim:1.8.3"),
    "vllm": ("0.17.0.post1", "--target", "vllm"),
    "pytorch": ("0.17.0.post1", "--target", "trtllm:1.4.0rc1"),
}
TRITON_OF = {
    "0.7.1": "24.01",
    "0.8.0": "24.03",
    "0.9.0": "24.05",
    "0.10.0": "24.06",
    "0.11.0": "24.07",
    "0.12.0": "24.08",
    "0.13.0": "24.09",
    "0.14.0": "24.10",
    "0.15.0": "24.11",
    "0.16.0": "24.12",
    "0.17.0.post1": "25.02",
    "0.18.2": "25.04",
    "0.19.0": "25.05",
    "0.20.0": "25.06",
    "1.0.0": "25.09",
    "1.2.0": "26.03",
}


def environment_of(name):
    if not (TOOLS / name / ".ready").exists():
        pytest.skip(f"{name} is not installed; .ci/install/launch.sh installs it")
    return TOOLS / name


def program(name):
    return shutil.which(name) or shutil.which(name, path=TOOLS / "bin") or pytest.skip(f"{name} is not installed")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def executable(path, text):
    write(path, text).chmod(0o755)
    return path


def argv_of(script, *arguments):
    """Runs a script for real, with stand-ins for the programs that it starts, and returns that command line."""
    programs = script.parent.parent / "programs"
    for name in ("docker", "aiperf"):
        executable(programs / name, f"#!/bin/sh\nprintf '%s\\0' {name} \"$@\"\n")
    variables = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"}
    done = subprocess.run([script, *arguments], capture_output=True, check=True, env=variables, cwd=programs)
    return done.stdout.decode().split("\0")[:-1]


def values_of(argv, option):
    return [argv[index + 1] for index, word in enumerate(argv) if word == option]


def mounts_of(argv):
    fields = (next(csv.reader(io.StringIO(text, newline=""))) for text in values_of(argv, "--mount"))
    mounts = [dict(field.split("=", 1) for field in mount if "=" in field) for mount in fields]
    return {mount["target"]: mount["source"] for mount in mounts}


def flags_of(argv):
    """The server's own flags, which follow the image."""
    last = max(index for index, word in enumerate(argv) if word in ("--health-start-period", "--entrypoint"))
    pairs = (word[2:].partition("=") for word in argv[last + 3 :] if word.startswith("--"))
    return {name: value if equals else True for name, equals, value in pairs}


def documents(path):
    """As YAML 1.1, which is what Kubernetes reads."""
    yaml = YAML(typ="safe", pure=True)
    yaml.version = (1, 1)
    return list(yaml.load_all(path.read_text(encoding="utf-8")))


def pod_of(folder):
    return documents(folder / "kubernetes.yaml")[0]["spec"]["template"]["spec"]


def model_config(folder, name):
    text = (folder / "model_repository" / name / "config.pbtxt").read_text()
    return text_format.Parse(text, model_config_pb2.ModelConfig())


def parameters_of(folder, name="tensorrt_llm"):
    return {key: value.string_value for key, value in model_config(folder, name).parameters.items()}


def write_templates(folder):
    """A checkout whose model.py files are our test doubles."""
    for name in ("preprocessing", "postprocessing"):
        write(
            folder / "all_models/inflight_batcher_llm" / name / "1/model.py",
            (DOUBLES / f"triton/{name}.py").read_text(),
        )
    return folder
