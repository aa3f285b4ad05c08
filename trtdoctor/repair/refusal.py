"""How a command says no."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from trtdoctor.errors import TrtdoctorError
from trtdoctor.results import Finding, Location
from trtdoctor.rules.case import finding
from trtdoctor.wording import remedy


class Refusal(Struct, frozen=True, kw_only=True):
    """Why a command refused or failed."""

    schema: Literal[1] = 1
    findings: tuple[Finding, ...]


class Refused(TrtdoctorError):
    """Ends a command with findings. The status is 3 where the question could not be decided."""

    def __init__(self, *findings: Finding, status: int = 1) -> None:
        super().__init__(" ".join(one.message for one in findings))
        self.refusal = Refusal(findings=findings)
        self.status = status


def bad_input(message: str, *advice: str, where: str | None = None) -> Finding:
    return finding("build-input", "error", Location(where), message, remedy(*advice))


def bad_option(message: str, *advice: str) -> Finding:
    return finding("build-option", "error", Location(), message, remedy(*advice))


def caution(rule: str, message: str, *advice: str) -> Finding:
    return finding(rule, "warning", Location(), message, remedy(*advice))


def refuse_on_error(findings: Iterable[Finding]) -> None:
    if errors := [one for one in dict.fromkeys(findings) if one.severity == "error"]:
        raise Refused(*errors)


def os_reason(error: OSError) -> str:
    return (error.strerror or str(error)).lower()
