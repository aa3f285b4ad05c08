import pytest

import trtdoctor
from tests.support.engines import LFS_POINTER, edit_json, write, write_model
from tests.support.reports import errors, only, warnings

TGI, TRITON = "tgi:3.3.4", "triton:25.02"


def test_wrong_case_anywhere_in_the_path_and_the_folder_meant_is_checked_too(engine, tmp_path):
    meant = write_model(tmp_path / "Models/Llama-3B", vocab_size=100)
    report = trtdoctor.check(engine, target=TGI, tokenizer=tmp_path / "models/llama-3b")
    assert errors(report) == ["tokenizer-path", "tokenizer-vocab"]
    assert only(report, "tokenizer-path").expected == str(meant)


def test_a_relative_path_in_the_wrong_case_is_not_sent_to_the_hub(engine, model, monkeypatch):
    monkeypatch.chdir(model.parent)
    assert only(trtdoctor.check(engine, target=TGI, tokenizer="model"), "tokenizer-path").expected == "Model"


def test_a_typo_or_a_file_leads_to_the_folder(engine, model):
    for typed in (model.with_name("Modle"), model / "tokenizer.json"):
        assert only(trtdoctor.check(engine, target=TGI, tokenizer=typed), "tokenizer-path").expected == str(model)


def test_the_engines_folder_is_no_tokenizer(engine, model):
    assert (
        "holds no tokenizer" in only(trtdoctor.check(engine, target=TGI, tokenizer=engine), "tokenizer-files").message
    )
    write(engine / "tokenizer.json", (model / "tokenizer.json").read_bytes())
    assert "tokenizer class" in only(trtdoctor.check(engine, target=TGI, tokenizer=engine), "tokenizer-files").message
    write(engine / "tokenizer_config.json", (model / "tokenizer_config.json").read_bytes())
    assert trtdoctor.check(engine, target=TGI, tokenizer=engine).verdict == "compatible"


def test_only_tgi_needs_a_fast_tokenizer(engine, model):
    (model / "tokenizer.json").rename(model / "tokenizer.model")
    assert errors(trtdoctor.check(engine, target=TGI, tokenizer=model)) == ["tokenizer-files"]
    assert trtdoctor.check(engine, target=TRITON, tokenizer=model).verdict == "compatible"
    write(model / "vocab.json", {f"t{number}": number for number in range(64)})
    write(model / "merges.txt", "")
    assert trtdoctor.check(engine, target=TGI, tokenizer=model).verdict == "compatible"


@pytest.mark.parametrize(
    ("content", "rule"), [(LFS_POINTER, "lfs-pointer"), ('{"model": {', "tokenizer-files"), ("{}", "tokenizer-files")]
)
def test_a_broken_tokenizer_json(engine, model, content, rule):
    write(model / "tokenizer.json", content)
    assert errors(trtdoctor.check(engine, target=TGI, tokenizer=model)) == [rule]


def test_added_tokens_count(engine, model):
    edit_json(model / "tokenizer.json", lambda tokenizer: tokenizer["added_tokens"].append({"id": 64}))
    assert only(trtdoctor.check(engine, tokenizer=model), "tokenizer-vocab").found == "65"


@pytest.mark.parametrize(("size", "rules"), [(60, []), (20, ["tokenizer-vocab"])])
def test_a_smaller_tokenizer_is_no_error(engine, tmp_path, size, rules):
    report = trtdoctor.check(engine, target=TGI, tokenizer=write_model(tmp_path / "m", vocab_size=size))
    assert (errors(report), warnings(report)) == ([], rules)


@pytest.mark.parametrize(
    ("name", "status", "says"),
    [
        ("org/fits", 0, "COMPATIBLE"),
        ("org/large", 1, "tokenizer-vocab"),
        ("org/absent", 1, "tokenizer-path"),
        ("org/gated", 3, "HF_TOKEN"),
    ],
)
def test_a_hub_name(engine, model, tmp_path, hub, cli_process, name, status, says):
    large = write_model(tmp_path / "large", vocab_size=100)
    hub.repositories = {"org/fits": model, "org/large": large, "org/gated": (403, "GatedRepo")}
    done = cli_process("check", engine, "--target", TGI, "--tokenizer", name)
    assert (done.status, says in done.out, done.err) == (status, True, "")


def test_a_hub_name_without_a_network_is_unknown(engine, hub, cli_process):
    arguments = ("check", engine, "--target", TGI, "--tokenizer", "org/model")
    assert cli_process(*arguments, HF_HUB_OFFLINE="1").status == 3
    hub.shutdown()
    hub.server_close()
    assert cli_process(*arguments).status == 3


@pytest.mark.parametrize(
    ("name", "content", "rule"),
    [
        ("tokenizer.model", LFS_POINTER, "lfs-pointer"),
        ("tokenizer.model", "", "tokenizer-files"),
        ("special_tokens_map.json", '{"eos', "tokenizer-files"),
    ],
)
def test_the_files_of_a_slow_tokenizer_are_looked_at(engine, model, name, content, rule):
    (model / "tokenizer.json").rename(model / "tokenizer.model")
    write(model / name, content)
    assert errors(trtdoctor.check(engine, target=TRITON, tokenizer=model)) == [rule]


def test_a_tokenizer_with_code_of_its_own(engine, model):
    write(model / "tokenizer_config.json", {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", None]}})
    assert trtdoctor.check(engine, target=TGI, tokenizer=model).verdict == "unknown"
    (model / "tokenizer.json").unlink()
    assert errors(trtdoctor.check(engine, target=TRITON, tokenizer=model)) == ["tokenizer-files"]
    write(model / "own.py", "")
    assert trtdoctor.check(engine, target=TRITON, tokenizer=model).verdict == "compatible"
