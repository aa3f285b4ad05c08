"""Runs `inspect` and `check` over every engine that was asked for."""

from collections.abc import Iterable, Iterator, Sequence

from trtdoctor.checking.one import check_case
from trtdoctor.checking.request import Request
from trtdoctor.deployment.flags import from_flags
from trtdoctor.engine.directory import Engine
from trtdoctor.engine.discovery import find_engines
from trtdoctor.engine.summary import summarise
from trtdoctor.errors import UsageError
from trtdoctor.matrix.catalog import Matrix
from trtdoctor.results import CheckReport, Inspection, worst
from trtdoctor.rules.case import Case
from trtdoctor.rules.catalog import known_rules
from trtdoctor.storage.mounts import parse_mount
from trtdoctor.storage.view import Storage


def open_storage(mounts: Iterable[str]) -> Storage:
    return Storage([parse_mount(text) for text in mounts])


def engines_at(paths: Sequence[str], storage: Storage, scan_plugins: bool = False) -> Iterator[Engine]:
    if not paths:
        raise UsageError("Give the PATH of an engine's folder, a plan, or a folder above them.")
    # Every path is looked at before any is searched, so that a typo shows at once.
    for search in [find_engines(storage, path) for path in dict.fromkeys(paths)]:
        for engine in search:
            if scan_plugins:
                from trtdoctor.engine import plugin_scan

                for plan in engine.plans:
                    plan.plugins = plugin_scan.scan_plugins(storage, plan)
            yield engine


def run_inspect(paths: Sequence[str], storage: Storage, scan_plugins: bool) -> Inspection:
    return Inspection(engines=tuple(map(summarise, engines_at(paths, storage, scan_plugins))))


def run_check(request: Request) -> CheckReport:
    known_rules(request.ignore)
    storage, matrix = open_storage(request.mounts), Matrix(request.matrix_files)
    if request.deployment_files or request.server_command:
        from trtdoctor.checking.deployments import check_deployments

        results = tuple(check_deployments(request, storage, matrix))
    else:
        deployments = from_flags(request.flags, storage, matrix)
        results = tuple(
            check_case(Case(engine, deployment, matrix), request)
            for engine in engines_at(request.paths, storage, request.scan_plugins)
            for deployment in deployments
        )
    return CheckReport(verdict=worst(result.verdict for result in results), results=results)
