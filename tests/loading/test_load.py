"""`--load` against doubles of NVIDIA's packages. scripts/agreement.py covers the real runtime."""

import os
import struct
import subprocess
import sys
from pathlib import Path

import pytest

import trtdoctor
from tests.support.engines import write, write_engine
from tests.support.logs import OTHER_GPU
from tests.support.plans import plan_bytes, write_plan
from tests.support.reports import ROOT, errors, only, undecided

DOUBLES = Path(__file__).parent / "doubles"


@pytest.fixture
def runtime(monkeypatch, tmp_path):
    """Installs the doubles for child processes, and returns a function that lists the plans they were given."""
    calls = write(tmp_path / "calls", "")

    def install(*others, **behaviour):
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join(str(DOUBLES / name) for name in ("runtime", *others)))
        for name, value in {"calls": calls, **behaviour}.items():
            monkeypatch.setenv(f"DOUBLE_{name.upper()}", str(value))
        return lambda: [line.split() for line in calls.read_text().splitlines()]

    return install


def load(path, **keywords):
    report = trtdoctor.check(path, load=True, **keywords)
    return report, report.results[0]


def test_without_the_flag_nothing_is_loaded(runtime, engine):
    calls = runtime()
    (result,) = trtdoctor.check(engine).results
    assert (result.evidence, result.load, calls()) == ("predicted", None, [])


def test_without_a_runtime_the_verdict_is_unknown(engine):
    report, result = load(engine)
    assert (report.verdict, undecided(report), result.load.outcome) == ("unknown", ["load"], "not-tried")


def test_every_rank_is_deserialized_in_another_process(runtime, tmp_path):
    calls = runtime()
    report, result = load(write_engine(tmp_path / "e", tp=2), target="triton:25.02")
    assert (report.verdict, result.evidence, result.load.outcome) == ("compatible", "loaded", "deserialized")
    assert len(calls()) == result.load.plans_loaded == 2 and calls()[0][0] != str(os.getpid())


def test_tokens_are_generated_from_the_examined_files_only(runtime, engine, cli):
    runtime("llm")
    write_plan(engine / "other.engine", sections=["PLGN"])
    _, result = load(engine)
    assert (result.load.outcome, result.load.tokens) == ("generated", (7, 8, 9, 10))
    assert "(loaded)" in cli("check", engine, "--load").out


def test_a_failure_to_generate_is_explained(runtime, engine):
    runtime("llm", generation="Input tensor 'host_sink_token_length' not found; expected shape: (1)")
    report, result = load(engine)
    assert (errors(report), result.evidence, result.load.plans_loaded) == (["trtllm-version"], "predicted", 1)


def test_an_engine_built_for_beams_generates(runtime, tmp_path):
    runtime("llm")
    assert load(write_engine(tmp_path / "e", build={"max_beam_width": 4}))[1].load.outcome == "generated"


def test_a_broken_installation_is_no_fault_of_the_engine(runtime, tmp_path, engine):
    write(tmp_path / "site/torch.py", "raise RuntimeError('half installed')")
    runtime(tmp_path / "site", "llm")
    report, result = load(engine)
    assert report.verdict == "unknown" and "half installed" in result.load.detail


def test_memory_that_the_servers_settings_would_save_proves_nothing(runtime, engine):
    runtime("llm", generation="CUDA out of memory")
    assert errors(load(engine, target="triton:25.02")[0]) == ["memory"]
    assert load(engine, target="triton:25.02", set={"max_attention_window_size": 64})[0].verdict == "unknown"


@pytest.mark.parametrize(("path", "file"), [("lora/0", "lora/0"), ("../lora", "../lora/adapter_model.safetensors")])
def test_an_adapter_that_may_run_code_needs_trust(runtime, tmp_path, path, file):
    runtime("llm")
    engine = write_engine(tmp_path / "e", build={"lora_config": {"lora_dir": [path]}}, plugins={"lora_plugin": "auto"})
    write(engine / file, "weights")
    _, result = load(engine)
    assert result.load.outcome == "deserialized" and "--trust-plans" in result.load.detail


def test_a_section_of_an_unknown_kind_needs_trust(runtime, tmp_path):
    calls = runtime()
    write_plan(tmp_path / "new.engine", sections=["CODE"])
    assert load(tmp_path / "new.engine")[1].load.outcome == "not-tried" and not calls()


def test_a_refusal_that_was_not_foreseen_is_explained(runtime, engine):
    runtime(answer=OTHER_GPU)
    finding = only(load(engine)[0], "gpu-arch")
    assert (finding.found, finding.location.file) == ("8.6", str(engine / "rank0.engine"))
    assert str(engine) in finding.remedy


def test_a_predicted_error_is_confirmed_and_told_once(runtime, engine):
    runtime(answer="plan.header.size == blobSize failed.")
    os.truncate(engine / "rank0.engine", 300)
    report, result = load(engine)
    assert only(report, "plan-truncated").found == "300" and result.load.confirmed == ("plan-truncated",)


@pytest.mark.parametrize(("answer", "said"), [("crash", "signal 11"), ("Error Code 9: something new", "something new")])
def test_a_crash_or_an_unknown_refusal_is_an_error(runtime, engine, answer, said):
    runtime(answer=answer)
    report, _ = load(engine)
    assert report.verdict == "incompatible" and said in only(report, "load").message


def test_a_hang_is_ended_and_proves_nothing(runtime, engine):
    calls = runtime(answer="hang")
    report, result = load(engine, load_timeout=3)
    assert report.verdict == "unknown" and "3 s" in result.load.detail
    assert not any(Path(f"/proc/{call[0]}").exists() for call in calls())


@pytest.mark.parametrize(
    "behaviour",
    [
        {"version": "10.15.1.29"},
        {"version": "10.15.1.29", "answer": "Version tag does not match"},
        {"answer": "Unexpected call to stub loadRunner"},
        {"answer": "Cannot find plugin: GPTAttention, version: 1"},
        {"answer": "CUDA initialization failure with error: 35"},
        {"answer": OTHER_GPU},
        {"answer": "killed"},
        {"answer": "other-interface"},
    ],
)
def test_a_machine_unlike_the_deployment_proves_nothing(runtime, engine, behaviour):
    runtime(**behaviour)
    report, result = load(engine, target="tgi:3.3.4", gpu="L4")
    assert (report.verdict, result.evidence, result.load.outcome) == ("unknown", "predicted", "inconclusive")


@pytest.mark.parametrize("section", ["PLGN", "LEAN"])
def test_a_plan_that_carries_code_needs_trust(runtime, tmp_path, section):
    calls = runtime()
    engine = write_engine(tmp_path / "e", tp=2)
    write_plan(engine / "rank1.engine", sections=[section])
    report, result = load(engine)
    assert (report.verdict, calls()) == ("unknown", []) and "--trust-plans" in result.load.detail
    assert load(engine, trust_plans=True)[1].evidence == "loaded" and calls()[0][2] == "True"


@pytest.mark.parametrize(("offset", "value"), [(8, 65), (40, 1 << 40)])
def test_a_section_table_that_cannot_be_read_needs_trust(runtime, tmp_path, offset, value):
    calls, data = runtime(), bytearray(plan_bytes(sections=["PLGN"]))
    struct.pack_into("<Q", data, offset, value)
    assert load(write(tmp_path / "odd.engine", bytes(data)))[1].load.outcome == "not-tried" and not calls()


def test_a_module_in_the_working_folder_is_not_imported(engine, monkeypatch):
    write(engine / "tensorrt.py", "open('ran', 'w')")
    monkeypatch.chdir(engine)
    assert load(".")[1].load.outcome == "not-tried" and not (engine / "ran").exists()


@pytest.mark.parametrize("seconds", ["0", "-1", "nan", "inf"])
def test_a_time_limit_that_is_none_is_wrong_usage(cli, engine, seconds):
    assert cli("check", engine, "--load", "--load-timeout", seconds).status == 2


def test_the_agreement_script_catches_a_runtime_that_disagrees(runtime, tmp_path):
    runtime(answer="Version tag does not match. Note: Current Version: 239,")
    write_plan(tmp_path / "plans/a.engine", sm=90)
    argv = [sys.executable, ROOT / "scripts/agreement.py", tmp_path / "plans", "--gpu", "H100"]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=100)
    assert done.returncode == 1 and "false all-clear:\n  a.engine: unchanged" in done.stdout
