"""The one test that runs NVIDIA's tools. It needs a GPU, and downloads a model of 270 MB.

TRTDOCTOR_REAL_BUILD names the Python that has tensorrt_llm, or is 1 for the one that runs the tests.
"""

import json
import os
import subprocess
import sys

import pytest

from tests.support.engines import engine_config, write

ASKED = os.environ.get("TRTDOCTOR_REAL_BUILD")
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHAPE = {"vocab_size": 49152, "hidden_size": 576, "num_hidden_layers": 30, "num_attention_heads": 9}
SHAPE |= {"num_key_value_heads": 3, "intermediate_size": 1536}


@pytest.mark.skipif(not ASKED, reason="set TRTDOCTOR_REAL_BUILD where tensorrt_llm and a GPU are")
def test_a_small_model_is_rebuilt_and_rebuilt_again(cli, tmp_path):
    python = sys.executable if ASKED == "1" else ASKED
    asked = [python, "-c", "from importlib.metadata import version; print(version('tensorrt_llm'))"]
    target = "trtllm:" + subprocess.check_output(asked, text=True).strip()
    write(tmp_path / "old/config.json", engine_config("0.9.0", model=SHAPE, build={"max_batch_size": 2}))
    flags = ("--target", target, "--gpu", "local", "--runner", "local", "--python", python, "--format", "json")
    first = cli("rebuild", tmp_path / "old", *flags, "--model", MODEL, "--output", tmp_path / "new")
    assert first.status == 0, first.out
    built = json.loads((tmp_path / "new/config.json").read_text())["build_config"]
    assert (built["max_batch_size"], built["plugin_config"]["tokens_per_block"]) == (2, 32)
    second = cli("rebuild", tmp_path / "new", *flags, "--force", "--output", tmp_path / "again")
    assert second.status == 0, second.out
    assert second.json()["changes"] == []
