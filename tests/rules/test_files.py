import os
import struct
import subprocess

import pytest

import trtdoctor
from tests.support.engines import LFS_POINTER, edit_json, safetensors_bytes, write, write_engine, write_legacy_engine
from tests.support.plans import GIB, plan_bytes, write_plan
from tests.support.reports import commands, errors, only, warnings

TGI, TRITON, TRTLLM, TENSORRT = "tgi:3.3.4", "triton:25.02", "trtllm:0.17.0.post1", "tensorrt:10.8.0.43"


def paste(finding):
    subprocess.run(["bash", "-c", commands(finding.remedy)[0]], check=True)


def test_plans_without_a_config(engine):
    (engine / "config.json").unlink()
    assert errors(trtdoctor.check(engine, target=TGI)) == ["config-missing"]


def test_a_config_overwritten_by_the_models(engine, model):
    write(engine / "config.json", (model / "config.json").read_bytes())
    assert "Hugging Face" in only(trtdoctor.check(engine, target=TRITON), "config-schema").message


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda config: config.pop("version"), "version is missing"),
        (lambda config: config["build_config"].pop("lora_config"), "lora_config is missing"),
        (lambda config: config["build_config"].update(plugin_config=[]), "plugin_config is a list, not an object"),
        (lambda config: config["build_config"].update(max_batch_size="8"), "max_batch_size is a string"),
        (lambda config: config["build_config"].update(max_batch_size=None), "max_batch_size is null"),
        (lambda config: config["build_config"].update(max_num_tokens=None), "without max_num_tokens"),
        (lambda config: config["build_config"].update(kv_cache_type="ring"), "kv_cache_type"),
        (lambda config: config["pretrained_config"].update(dtype="int8"), "'int8'"),
        (lambda config: config["build_config"].pop("max_seq_len"), "max_seq_len is missing"),
        (lambda config: config["build_config"].update(gather_context_logits="false"), "not a boolean"),
        (lambda config: config["pretrained_config"].update(num_attention_heads=0), "num_attention_heads is 0"),
        (lambda config: config["pretrained_config"]["mapping"].update(pp_size="2"), "pp_size is a string"),
        (lambda config: config["pretrained_config"]["mapping"].update(world_size=1, tp_size=10**9), "number of ranks"),
        (lambda config: config["pretrained_config"]["mapping"].pop("world_size"), "world_size is missing"),
    ],
)
def test_keys_that_the_runtime_needs(engine, change, says):
    edit_json(engine / "config.json", change)
    assert says in only(trtdoctor.check(engine, target=TGI), "config-schema").message


def test_a_key_that_only_python_needs(tmp_path):
    edit_json(
        write_engine(tmp_path, "0.16.0") / "config.json", lambda config: config["build_config"].pop("kv_cache_type")
    )
    assert errors(trtdoctor.check(tmp_path, target="triton:24.12")) == []
    assert errors(trtdoctor.check(tmp_path, target="trtllm:0.16.0")) == ["config-schema"]


def test_a_schema_difference_that_the_version_explains_is_folded_into_it(tmp_path):
    assert errors(trtdoctor.check(write_engine(tmp_path / "a", "0.8.0"), target=TRITON)) == ["tensorrt-version"]
    assert errors(trtdoctor.check(write_legacy_engine(tmp_path / "b"), target=TGI, ignore="generation-config")) == [
        "generation-config",
        "tensorrt-version",
    ]


def test_missing_ranks_are_one_finding(tmp_path):
    for rank in (1, 3):
        (write_engine(tmp_path, tp=4) if rank == 1 else tmp_path).joinpath(f"rank{rank}.engine").unlink()
    assert only(trtdoctor.check(tmp_path, target=TRITON), "rank-missing").expected == "rank1.engine and rank3.engine"


def test_an_unfinished_download_is_named(engine):
    (engine / "rank0.engine").rename(engine / "rank0.engine.part")
    assert "rank0.engine.part" in only(trtdoctor.check(engine), "rank-missing").message


@pytest.mark.parametrize("name", ["model.engine", "Rank0.engine", "llama_float16_tp1_rank0.engine"])
def test_the_remedy_for_a_misnamed_plan_works_as_pasted(tmp_path, name):
    engine = write_engine(tmp_path / "it's a $(dir)\n\x1b")
    (engine / "rank0.engine").rename(engine / name)
    paste(only(trtdoctor.check(engine), "rank-missing"))
    assert trtdoctor.check(engine, target=TGI).verdict == "compatible"


@pytest.mark.parametrize("other", [{"tensorrt": "10.7.0.23"}, {"sm": 80}, {"level": 1}])
def test_ranks_from_two_builds_are_one_cause_and_ignoring_it_gives_no_pass(tmp_path, other):
    write_plan(write_engine(tmp_path, tp=4) / "rank2.engine", **other)
    report = trtdoctor.check(tmp_path, target=TRITON, gpu="L4")
    assert errors(report) == ["rank-mismatch"]
    assert only(report, "rank-mismatch").location.file.endswith("rank2.engine")
    if "level" not in other:
        assert trtdoctor.check(tmp_path, target=TRITON, gpu="L4", ignore="rank-mismatch").verdict == "unknown"


def test_a_rank_left_from_an_earlier_build_is_not_loaded(engine):
    write_plan(engine / "rank1.engine", "10.7.0.23")
    report = trtdoctor.check(engine, target=TGI)
    assert (errors(report), warnings(report)) == ([], ["rank-mismatch"])


def test_lfs_pointers_are_one_finding(engine):
    for name in ("rank0.engine", "config.json"):
        write(engine / name, LFS_POINTER)
    report = trtdoctor.check(engine, target=TGI)
    assert errors(report) == ["lfs-pointer"]
    assert "git lfs pull" in only(report, "lfs-pointer").remedy


def test_a_truncated_plan_still_shows_its_version(tmp_path):
    os.truncate(write_engine(tmp_path, "0.16.0", plan={"weights_size": GIB}) / "rank0.engine", 5000)
    assert errors(trtdoctor.check(tmp_path, target=TGI)) == ["plan-truncated", "tensorrt-version"]


@pytest.mark.parametrize(
    "content", [plan_bytes() + b"extra", struct.pack("<I", 2) + b"{}" + plan_bytes()], ids=["after", "before"]
)
def test_bytes_around_a_plan_are_cut_by_the_remedy(tmp_path, content):
    path = write(tmp_path / "a.engine", content)
    assert warnings(trtdoctor.check(path)) == errors(trtdoctor.check(path, target=TENSORRT)) == ["plan-format"]
    paste(only(trtdoctor.check(path), "plan-format"))
    assert (tmp_path / "a.engine.cut").read_bytes() == plan_bytes()


def test_a_streaming_loader_passes_over_appended_bytes(engine):
    write(engine / "rank0.engine", plan_bytes() + b"extra")
    report = trtdoctor.check(engine, target=TGI)
    assert (errors(report), warnings(report)) == ([], ["plan-format"])


def test_an_edited_version_string(tmp_path):
    report = trtdoctor.check(write_engine(tmp_path, tensorrt="10.7.0.23"), target=TGI)
    assert (errors(report), warnings(report)) == (["tensorrt-version"], ["plan-config-mismatch"])


def test_an_embedded_runtime_needs_host_code(tmp_path):
    plan = write_engine(tmp_path, plan={"sections": ["LEAN"]}) / "rank0.engine"
    allowed = {"engine_host_code_allowed": True}
    assert (
        errors(trtdoctor.check(tmp_path, target=TGI))
        == errors(trtdoctor.check(plan, target=TENSORRT))
        == ["embedded-code"]
    )
    assert trtdoctor.check(plan, target=TENSORRT, set=allowed).verdict == "compatible"
    assert trtdoctor.check(plan, target="tensorrt:10.9.0.34", set=allowed).verdict == "unknown"
    assert errors(trtdoctor.check(plan, target="tensorrt:10.7.0.23", set=allowed)) == ["tensorrt-version"]


def test_an_embedded_plugin_library_is_a_warning(tmp_path):
    assert warnings(trtdoctor.check(write_engine(tmp_path, plan={"sections": ["PLGN"]}), target=TGI)) == [
        "embedded-code"
    ]


def test_stripped_weights(tmp_path):
    assert errors(trtdoctor.check(write_engine(tmp_path / "flag", plan={"stripped": True}))) == ["weights-missing"]
    says_so = {"builder": "0.15.0", "build": {"use_strip_plan": True}}
    assert errors(trtdoctor.check(write_engine(tmp_path / "small", **says_so))) == ["weights-missing"]
    refitted = trtdoctor.check(write_engine(tmp_path / "refitted", plan={"weights_size": 6 * GIB}, **says_so))
    assert (errors(refitted), warnings(refitted)) == ([], ["weights-missing"])


@pytest.mark.parametrize(
    ("content", "rules"),
    [
        (safetensors_bytes(), []),
        (None, ["weights-missing"]),
        (safetensors_bytes()[:-1], ["weights-missing"]),
        (b"\xff" * 20, ["weights-missing"]),
        (LFS_POINTER, ["lfs-pointer"]),
    ],
    ids=range(5),
)
def test_managed_weights(tmp_path, content, rules):
    write(
        write_engine(tmp_path, tp=2, plugins={"manage_weights": True}) / "rank0_managed_weights.safetensors",
        safetensors_bytes(),
    )
    if content is not None:
        write(tmp_path / "rank1_managed_weights.safetensors", content)
    assert errors(trtdoctor.check(tmp_path, target=TRITON)) == rules


def test_a_listed_lora_adapter_stops_only_the_python_runtime(tmp_path):
    write_engine(tmp_path, build={"lora_config": {"lora_dir": ["lora/0"]}}, plugins={"lora_plugin": "auto"})
    assert (
        errors(trtdoctor.check(tmp_path, target=TRTLLM))
        == warnings(trtdoctor.check(tmp_path, target=TRITON))
        == ["weights-missing"]
    )
    write(tmp_path / "lora/0/adapter_config.json", {})
    write(tmp_path / "lora/0/adapter_model.bin", b"PK")
    assert trtdoctor.check(tmp_path, target=TRTLLM, strict=True).verdict == "compatible"
