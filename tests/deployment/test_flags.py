import pytest

import trtdoctor
from tests.support.reports import errors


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
        ({"gpu_count": 0}, "--gpu-count"),
        ({"driver": "12.4"}, "--driver"),
        ({"ignore": "gpu-arc"}, "Did you mean gpu-arch"),
    ],
)
def test_wrong_flags(engine, flags, says):
    with pytest.raises(trtdoctor.UsageError, match=says):
        trtdoctor.check(engine, **{"target": "tgi:3.3.4", **flags})
