import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import trtdoctor
from tests.support.engines import engine_config, write, write_engine, write_legacy_engine
from tests.support.reports import SHARED, errors, needs_shared, only, shared_json, undecided, warnings
from trtdoctor.engine.jsonfile import MAX_CONFIG_BYTES

CLEAN = json.dumps(engine_config(), indent=2)
TARGETS = ("tgi:3.3.4", "triton:25.02", "trtllm:0.17.0.post1")
REAL = shared_json("samples/configs/manifest.json")


def info(path):
    return trtdoctor.inspect(path).engines[0]


@needs_shared
@pytest.mark.parametrize("entry", REAL, ids=lambda entry: entry["file"])
def test_real_configs_are_read_and_raise_no_false_alarm(tmp_path, entry):
    write(tmp_path / "config.json", (SHARED / "samples/configs" / entry["file"]).read_bytes())
    engine = info(tmp_path)
    assert (engine.builder, engine.architecture, engine.dtype) == (
        entry["version"],
        entry["architecture"],
        entry["dtype"],
    )
    assert engine.world_size == entry["tp"] * (entry["pp"] or 1)
    assert errors(trtdoctor.check(tmp_path)) == ["rank-missing"]


def test_a_versioned_config(tmp_path):
    lora = {"lora_config": {"lora_dir": [], "lora_target_modules": ["attn_q"]}, "speculative_decoding_mode": 4}
    engine = info(
        write_engine(tmp_path, tp=2, pp=2, quant="FP8", kv_quant="FP8", build=lora, plugins={"lora_plugin": "auto"})
    )
    assert (engine.world_size, engine.parallelism) == (4, {"tp": 2, "pp": 2, "cp": 1})
    assert engine.quantization == trtdoctor.Quantization("FP8", "FP8")
    assert (engine.lora_modules, engine.speculative_decoding) == (("attn_q",), "medusa")
    assert (engine.limits["max_seq_len"], engine.plugins["tokens_per_block"]) == (4096, 32)


@pytest.mark.parametrize(
    ("mask", "weights", "cache"),
    [
        (0, None, None),
        (1, "W4A16", None),
        (2, "W8A16", None),
        (33, "W4A16_PER_GROUP", None),
        (70, "W8A8_SQ_PER_TENSOR_PLUGIN", "INT8"),
        (14, "W8A8_SQ_PER_CHANNEL_PER_TENSOR_PLUGIN", None),
        (22, "W8A8_SQ_PER_TENSOR_PER_TOKEN_PLUGIN", None),
        (30, "W8A8_SQ_PER_CHANNEL_PER_TOKEN_PLUGIN", None),
        (384, "FP8", "FP8"),
    ],
)
def test_legacy_bit_masks(tmp_path, mask, weights, cache):
    engine = info(write_legacy_engine(tmp_path, builder_config={"quant_mode": mask}))
    assert (engine.builder, engine.limits["max_seq_len"]) == (None, 2560)
    assert engine.quantization == trtdoctor.Quantization(weights, cache)


@pytest.mark.parametrize(
    ("content", "line", "refused_by"),
    [
        (CLEAN.replace("\n", "\r\n"), None, ()),
        (CLEAN.replace("silu", "a // b /* c ,] NaN"), None, ()),
        ("\ufeff" + CLEAN, 1, ("trtllm",)),
        (CLEAN.replace("\n", "\n// note\n", 1), 2, ("tgi", "trtllm")),
        (CLEAN.replace("\n", '\n\n/* "two\nlines" */', 1), 3, ("tgi", "trtllm")),
        (CLEAN.encode("utf-16"), 1, ("tgi", "triton", "trtllm")),
        (CLEAN.encode("utf-16-be"), 1, ("tgi", "triton", "trtllm")),
        (CLEAN.replace('post1",', 'post1", "by": "Zoë",').encode("cp1252"), 2, ("tgi", "triton", "trtllm")),
        (CLEAN.replace('post1",', 'post1", "a": [1, ],'), 2, ("tgi", "triton", "trtllm")),
        (CLEAN.replace('post1",', 'post1", "a": -Infinity,'), 2, ("tgi", "triton", "trtllm")),
    ],
    ids=range(10),
)
def test_a_config_as_people_save_it_is_read_and_judged_by_the_targets_parser(engine, content, line, refused_by):
    write(engine / "config.json", content)
    assert info(engine).builder == "0.17.0.post1"
    for target in TARGETS:
        report = trtdoctor.check(engine, target=target)
        if target.partition(":")[0] in refused_by:
            assert (errors(report), only(report, "config-syntax").location.line) == (["config-syntax"], line)
        else:
            assert report.verdict == "compatible"


def test_without_a_target_only_what_every_parser_refuses_is_an_error(engine):
    write(engine / "config.json", "// note\n" + CLEAN)
    assert (errors(trtdoctor.check(engine)), warnings(trtdoctor.check(engine))) == ([], ["config-syntax"])
    write(engine / "config.json", CLEAN.encode("utf-16"))
    assert errors(trtdoctor.check(engine)) == ["config-syntax"]


def test_a_lenient_read_still_shows_the_other_causes(tmp_path):
    config = write_engine(tmp_path, "0.16.0") / "config.json"
    write(config, "// note\n" + config.read_text())
    assert errors(trtdoctor.check(tmp_path, target="tgi:3.3.4")) == ["config-syntax", "tensorrt-version"]


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("", "is empty"),
        (CLEAN[:200], "at line"),
        ("[1]", "holds a list"),
        ("{,}", "is not JSON"),
        ("[" * 200_000, "nested"),
        ('{"a":' * 150 + "1" + "}" * 150, "nested"),
        ('{"a": ' + "9" * 5000 + "}", "digits"),
        ('"\\' * 500_000, "is not JSON"),
        ("/*" * 500_000 + "x", "is not JSON"),
        ("," + " " * 500_000 + "x", "is not JSON"),
        ("<html>Not found</html>", "HTML"),
    ],
    ids=range(11),
)
def test_a_config_that_no_parser_reads(engine, content, says):
    write(engine / "config.json", content)
    report = trtdoctor.check(engine, target="tgi:3.3.4")
    assert errors(report) == ["config-syntax"]
    assert says in only(report, "config-syntax").message
    assert info(engine).plans[0].tensorrt == "10.8.0.43"


def test_a_config_over_the_size_limit_is_unknown(engine):
    with (engine / "config.json").open("ab") as file:
        file.truncate(MAX_CONFIG_BYTES + 1)
    assert undecided(trtdoctor.check(engine)) == ["config-schema", "config-syntax"]


def _paths(value, prefix=()):
    for key, member in value.items():
        yield (*prefix, key)
        if isinstance(member, dict):
            yield from _paths(member, (*prefix, key))


_ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda members: st.lists(members, max_size=2) | st.dictionaries(st.text(max_size=3), members, max_size=2),
    max_leaves=3,
)


@settings(max_examples=600)
@given(path=st.sampled_from(list(_paths(engine_config()))), value=_ANY_JSON, target=st.sampled_from(TARGETS))
def test_any_value_of_the_wrong_shape_gives_a_report(engine, cli, path, value, target):
    content = parent = engine_config()
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    write(engine / "config.json", content)
    assert cli("check", engine, "--target", target, "--gpu", "g6.xlarge").status in (0, 1, 3)
    assert cli("inspect", engine).status == 0
