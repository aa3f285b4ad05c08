"""Short ways to ask about a report, and to find the real samples."""

import json
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the real samples in ../shared are not here")


def shared_json(relative, default=()):
    """For parametrising: the default, when ../shared is absent, leaves the test to be skipped."""
    return json.loads((SHARED / relative).read_text()) if SHARED.is_dir() else default


def findings(report, severity=None):
    return [one for result in report.results for one in result.findings if severity in (None, one.severity)]


def errors(report):
    return sorted({finding.rule for finding in findings(report, "error")})


def warnings(report):
    return sorted({finding.rule for finding in findings(report, "warning")})


def only(report, rule):
    (finding,) = [finding for finding in findings(report) if finding.rule == rule]
    return finding


def undecided(report):
    return sorted({skip.rule for result in report.results for skip in result.skipped if skip.blocking})


def commands(remedy):
    return [line.strip() for line in remedy.split("\n") if line.startswith("    ")]
