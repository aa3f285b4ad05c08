import os
import re
import shlex
import subprocess

import pytest

from tests.support.engines import edit_json, write_engine

HOSTILE = "a [red]b[/] 'c' $(d) \x1b[31m\n    rm -rf x \u202e\udcff"


def test_verdict_then_sides_then_findings_then_what_was_not_checked(tmp_path, cli):
    out = cli("check", write_engine(tmp_path, "0.16.0"), "--target", "tgi:3.3.4").out
    assert out.startswith("INCOMPATIBLE  1 error\n")
    assert re.search(r"(?s)TensorRT +10\.7\.0\.23 +10\.8\.0\.43 +mismatch.*error tensorrt-version.*Not checked", out)


def test_prose_fits_80_columns_and_commands_stay_on_one_line(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(write_engine(tmp_path / "engine", "0.16.0", generation=False, tp=2).parent)
    lines = cli("check", "engine", "--target", "tgi:3.3.4", "--gpu", "g5.xlarge", "--driver", "535").out.splitlines()
    pasted = [line for line in lines if line.startswith(("      trtdoctor ", "      docker "))]
    assert any(len(line) > 80 and line.endswith("--output engine-rebuilt") for line in pasted)
    assert max(len(line) for line in lines if line not in pasted) <= 80


@pytest.mark.parametrize("command", ["check", "inspect"])
@pytest.mark.parametrize("colour", [{}, {"FORCE_COLOR": "1", "TERM": "xterm"}])
def test_text_from_files_and_paths_stays_text(tmp_path, cli_process, command, colour):
    engine = write_engine(tmp_path / HOSTILE.replace("/", ""), "0.16.0")
    edit_json(engine / "config.json", lambda config: config.update(version=HOSTILE))
    done = cli_process(command, engine, *(["--target", "tgi:3.3.4"] * (command == "check")), **colour)
    plain = re.sub(r"\x1b\[(?!31m)[0-9;]*m", "", done.out) if colour else done.out
    assert ("[red]b[]" in plain, "\x1b" in plain, "\u202e" in plain, "\n    rm -rf" in plain) == (
        True,
        False,
        False,
        False,
    )


def test_a_remedy_hands_a_hostile_path_to_the_shell_unchanged(tmp_path, cli):
    engine = write_engine(tmp_path / HOSTILE.replace("/", ""), "0.16.0")
    (line,) = [
        line for line in cli("check", engine, "--target", "tgi:3.3.4").out.splitlines() if "trtdoctor rebuild" in line
    ]
    done = subprocess.run(["bash", "-c", 'trtdoctor() { printf %s "$2"; }\n' + line], capture_output=True, check=True)
    assert done.stdout == os.fsencode(engine)


def test_a_path_that_starts_with_a_dash_is_not_pasted_as_an_option(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(write_engine(tmp_path / "-e", "0.16.0").parent)
    (line,) = [
        line for line in cli("check", "./-e", "--target", "tgi:3.3.4").out.splitlines() if "trtdoctor rebuild" in line
    ]
    assert shlex.split(line)[2] == "./-e"


def test_colour_only_where_it_is_wanted(engine, cli_process):
    assert "\x1b" not in cli_process("check", engine).out
    assert "\x1b" in cli_process("check", engine, FORCE_COLOR="1", TERM="xterm").out
    assert "\x1b" not in cli_process("check", engine, FORCE_COLOR="1", NO_COLOR="1").out


def test_an_ascii_terminal_gets_a_report_too(tmp_path, cli_process):
    done = cli_process("check", write_engine(tmp_path / "moteur-é"), PYTHONIOENCODING="ascii")
    assert (done.status, "moteur-\\xe9" in done.out) == (0, True)
