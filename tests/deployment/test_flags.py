import subprocess
import sys

import pytest

import trtdoctor
from tests.support.engines import write_engine
from tests.support.reports import errors, only, warnings


@pytest.mark.parametrize("name", ["max-total-tokens", "max_total_tokens", "MAX_TOTAL_TOKENS", "--max-total-tokens"])
def test_spellings_of_a_setting(engine, name):
    assert errors(trtdoctor.check(engine, target="tgi:3.3.4", set={name: 9000})) == ["sequence-length"]


def test_with_several_targets_a_setting_goes_to_those_that_have_it(engine):
    report = trtdoctor.check(engine, target=["tgi:3.3.4", "triton:25.02"], set=["max_beam_width=4"])
    assert [result.verdict for result in report.results] == ["compatible", "incompatible"]


def test_the_tokenizer_can_be_a_setting(engine):
    assert errors(trtdoctor.check(engine, target="tgi:3.3.4", set={"tokenizer-name": "/no/such"})) == ["tokenizer-path"]


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        ({"set": "max_total_token=1"}, "Did you mean max_total_tokens"),
        ({"set": "max_total_tokens=8k"}, "whole number"),
        ({"set": "max_total_tokens=0"}, "positive"),
        ({"set": "max_total_tokens"}, "KEY=VALUE"),
        ({"set": "max_total_tokens=1", "target": None}, "needs a --target"),
        ({"set": "enable_kv_cache_reuse=maybe", "target": "triton:25.02"}, "true or false"),
        ({"set": "max_totl_tokens=1", "target": ["vllm", "tgi:3.3.4"]}, "Did you mean max_total_tokens"),
        ({"set": "backend=onnx", "target": ["trtllm:0.17.0.post1", "triton:25.02"]}, "trt, .* or python"),
        ({"gpu_count": 0}, "--gpu-count"),
        ({"driver": "12.4"}, "--driver"),
        ({"ignore": "gpu-arc"}, "Did you mean gpu-arch"),
    ],
)
def test_wrong_flags(engine, flags, says):
    with pytest.raises(trtdoctor.UsageError, match=says):
        trtdoctor.check(engine, **{"target": "tgi:3.3.4", **flags})


@pytest.mark.parametrize(
    ("target", "setting", "wrong"),
    [
        ("tgi:3.3.4", "validation_workers=0", ["entrypoint"]),
        ("triton:25.02", "cross_kv_cache_fraction=0.5", ["triton-config"]),
        ("triton:25.02", "cross_kv_cache_fraction=", []),
        ("trtllm:0.17.0.post1", "tp_size=4", ["world-size"]),
        ("trtllm:0.17.0.post1", "pipeline_parallel_size=2", ["world-size"]),
        (["trtllm:0.17.0.post1", "triton:25.02"], "backend=python", []),
    ],
)
def test_settings_that_stop_a_server(engine, target, setting, wrong):
    assert errors(trtdoctor.check(engine, target=target, set=setting)) == wrong


@pytest.mark.parametrize("size", [1, 2])
def test_the_llm_api_takes_the_engines_size_or_1(tmp_path, size):
    report = trtdoctor.check(write_engine(tmp_path, tp=2), target="trtllm:0.17.0.post1", set={"tp_size": size})
    assert report.verdict == "compatible"


def test_more_gpus_than_the_instance_has(engine):
    report = trtdoctor.check(engine, gpu="g6.xlarge", gpu_count=2)
    assert (report.verdict, "several nodes" in only(report, "gpu-count").message) == ("compatible", True)
    assert warnings(trtdoctor.check(engine, gpu="g6.12xlarge", gpu_count=4)) == []


def test_a_plain_check_imports_no_reader(engine):
    code = "import sys, trtdoctor; trtdoctor.check(sys.argv[1], target='triton:25.02'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, engine], text=True).split()
    readers = tuple(f"trtdoctor.deployment.{name}" for name in ("servers", "shell", "sources", "startup", "triton"))
    assert "trtdoctor.rules.serving" in loaded and not [name for name in loaded if name.startswith(readers)]
