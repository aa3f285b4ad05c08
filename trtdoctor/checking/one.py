"""One engine against one deployment."""

from collections.abc import Iterable

from trtdoctor.checking.request import Request
from trtdoctor.results import CheckResult, Finding, Skipped
from trtdoctor.rules.case import Case
from trtdoctor.rules.catalog import known_rules
from trtdoctor.rules.judge import judge


def check_case(case: Case, request: Request, extra: Iterable[Finding | Skipped] = ()) -> CheckResult:
    """`extra` is what a deployment file's own rules found."""
    return judge(case, request.strict, known_rules(request.ignore), extra)
