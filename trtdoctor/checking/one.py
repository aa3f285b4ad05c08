"""One engine against one deployment."""

from collections.abc import Iterable

from trtdoctor.checking.request import Request
from trtdoctor.errors import UsageError
from trtdoctor.results import CheckResult, Finding, Skipped
from trtdoctor.rules.case import Case
from trtdoctor.rules.catalog import known_rules
from trtdoctor.rules.judge import judge


def check_case(case: Case, request: Request, extra: Iterable[Finding | Skipped] = ()) -> CheckResult:
    """`extra` is what a deployment file's own rules found."""
    ignore = known_rules(request.ignore)
    result = judge(case, request.strict, ignore, extra)
    if not request.load:
        return result
    from trtdoctor.loading.attempt import DEFAULT_SECONDS, attempt_load
    from trtdoctor.loading.verdict import with_attempt

    seconds = DEFAULT_SECONDS if request.load_timeout is None else request.load_timeout
    if not 0 < seconds < 1e6:
        raise UsageError(f"--load-timeout takes a positive number of seconds, below a million; got {seconds:g}.")
    return with_attempt(result, attempt_load(case, request.trust_plans, seconds), request.strict, ignore)
