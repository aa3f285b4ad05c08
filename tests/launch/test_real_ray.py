"""The Ray Serve app under real Ray Serve, with a test double for the LLM class."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile

import pytest

from tests.launch.support import DOUBLES, environment_of, executable, program
from tests.support.engines import write, write_engine

# Ray's processes listen on many ports. They get a network that has only loopback, and end with the namespace.
ISOLATED = ("--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc")


def isolation():
    """The command that runs another in such a namespace. Where there can be none, the test is skipped."""
    loopback = f'{shlex.quote(program("ip"))} link set lo up && exec "$@"'
    argv = [program("unshare"), *ISOLATED, "sh", "-c", loopback, "sh"]
    if subprocess.run([*argv, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make a network namespace")
    return argv


def test_without_a_namespace_the_test_is_skipped(tmp_path, monkeypatch):
    for name in ("unshare", "ip"):
        executable(tmp_path / name, "#!/bin/sh\nexit 1\n")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(pytest.skip.Exception, match="network namespace"):
        isolation()


def test_the_client_starts_nothing_outside_a_namespace(tmp_path):
    app = write(tmp_path / "app.py", f"open({str(tmp_path / 'started')!r}, 'w')")
    variables = {"RECORDS": str(tmp_path)}
    done = subprocess.run([sys.executable, DOUBLES / "ray/client.py", "{}", app], capture_output=True, env=variables)
    assert b"namespace" in done.stderr and not (tmp_path / "started").exists()


@pytest.mark.parametrize(
    ("builder", "modules"), [("1.2.0", ("_tensorrt_engine", "llmapi")), ("0.12.0", ("hlapi",))], ids=["1.2", "0.12"]
)
def test_the_app_streams_on_the_engines_gpus(launch, tmp_path, builder, modules):
    python, loopback = environment_of("ray") / "bin/python", isolation()
    folder = launch(
        write_engine(tmp_path / "e", builder, tp=2), "--target", f"trtllm:{builder}", "--server", "ray"
    ).folder
    pins = (folder / "requirements.txt").read_text().splitlines()[2:]
    assert pins == (python.parents[1] / ".ready").read_text().split(), "the app is tested with what it pins"
    for module in modules:
        write(tmp_path / f"libraries/tensorrt_llm/{module}.py", (DOUBLES / "ray/llm.py").read_text())
    # Without this file Ray asks the clouds' metadata addresses where it runs, even with usage statistics off.
    write(tmp_path / "ray_bootstrap_config.yaml", "max_workers: 0\n")
    sockets = tempfile.mkdtemp()  # a socket's path must be short
    variables = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path),
        "RECORDS": str(tmp_path),
        "PYTHONPATH": str(tmp_path / "libraries"),
        "RAY_TMPDIR": sockets,
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps Ray on loopback
        "RAY_OVERRIDE_RESOURCES": json.dumps({"GPU": 2, "CPU": 2}),
    }
    curl = next(line for line in (folder / "README.md").read_text().splitlines() if line.startswith("    curl"))
    paths = [word for word in (folder / "start.sh").read_text().split() if "_dir=" in word]
    argv = [*loopback, python, DOUBLES / "ray/client.py", shlex.split(curl)[-1], folder / "app.py", *paths]
    try:
        done = subprocess.run(argv, capture_output=True, text=True, env=variables, timeout=600)
    finally:
        shutil.rmtree(sockets, ignore_errors=True)
    assert done.returncode == 0, done.stderr[-4000:]
    answers = json.loads(done.stdout)
    *events, last = [line.removeprefix("data: ") for line in answers["events"].split("\n\n") if line]
    choices = [json.loads(event)["choices"][0] for event in events]
    assert [choice["text"] for choice in choices] == ["C", "A", "F", "é", " ", "A", "U", ""]
    assert (choices[-1]["finish_reason"], last) == ("length", "[DONE]")
    assert answers["whole"]["choices"] == [{"index": 0, "text": "THE CAPITAL OF FRANCE IS", "finish_reason": "stop"}]
    assert answers["refused"] == [400] * 5
    loaded = json.loads((tmp_path / "llm.json").read_text())
    assert (loaded["model"], loaded["tokenizer"]) == ("/models/engine", "/models/tokenizer")
    assert sorted(loaded["gpus"].split(",")) == ["0", "1"]
