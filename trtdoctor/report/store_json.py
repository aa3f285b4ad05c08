"""The JSON of many results, one at a time. Encoding them all at once takes three times the memory of the check."""

from collections.abc import Iterator

from msgspec.structs import replace

from trtdoctor.report.as_json import to_json
from trtdoctor.results import CheckReport


def json_parts(report: CheckReport) -> Iterator[str]:
    """Joined, they are `to_json(report)`."""
    before, opening, after = to_json(replace(report, results=())).partition('"results": [')
    yield before + opening
    for index, result in enumerate(report.results):
        yield ("," if index else "") + ("\n" + to_json(result).rstrip()).replace("\n", "\n    ")
    yield ("\n  " if report.results else "") + after


def joined_json(report: CheckReport) -> str:
    return "".join(json_parts(report))
