"""GitHub's workflow commands, which become annotations."""

from trtdoctor.report.grid import NOTHING_CHECKED, tally
from trtdoctor.report.notices import Notice, notices
from trtdoctor.results import CheckReport
from trtdoctor.wording import printable

_COMMANDS = {"error": "error", "warning": "warning", "info": "notice"}


def to_annotations(report: CheckReport) -> str:
    lines = [_annotation(notice) for notice in notices(report)]
    lines += [] if report.results else [f"::error title=trtdoctor::{NOTHING_CHECKED}"]
    return "\n".join([*lines, f"trtdoctor: {report.verdict} ({tally(report)})"]) + "\n"


def _data(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _property(text: str) -> str:
    return _data(printable(text)).replace(":", "%3A").replace(",", "%2C")


def _annotation(notice: Notice) -> str:
    command, title, text = _COMMANDS[notice.severity], f"trtdoctor {notice.rule}", notice.text
    if notice.finding is None:
        title += " (undecided)"
    elif notice.finding.ignored:
        command, title = "notice", f"{title} (ignored)"
        text += f"\nIgnored: {printable(notice.finding.ignored_reason)}" if notice.finding.ignored_reason else ""
    place = {"file": notice.location.file, "line": notice.location.line} if notice.in_checkout else {}
    properties = ",".join(
        f"{name}={_property(str(value))}" for name, value in {**place, "title": title}.items() if value
    )
    return f"::{command} {properties}::{_data(text)}"
