"""What `rebuild` and `translate` print. Each type is the JSON, field for field."""

from typing import Literal

from msgspec import Struct

from trtdoctor.rebuild.tables import Value
from trtdoctor.repair.planning import FileChange
from trtdoctor.repair.record import Builder
from trtdoctor.results import Finding

Action = Literal["set", "changed", "renamed", "kept", "dropped", "runtime", "overridden"]


class Change(Struct, frozen=True, kw_only=True):
    """A setting that the new engine or command has in another way. "runtime" is one that moved to the server."""

    setting: str
    action: Action
    old: Value
    new: Value
    reason: str


class Step(Struct, frozen=True):
    """`argv` is the tool's own command line, before a runner wraps it."""

    name: str
    argv: tuple[str, ...]
    env: dict[str, str] = {}


class RunnerChoice(Struct, frozen=True):
    name: str
    reason: str


class RebuildReport(Struct, frozen=True, kw_only=True):
    """After a build, `findings` are those of its check. `emitted` is the text that --emit asked for."""

    schema: Literal[1] = 1
    status: Literal["planned", "built", "repaired"]
    target: str
    output: str
    builder: Builder
    runner: RunnerChoice | None = None
    steps: tuple[Step, ...] = ()
    changes: tuple[Change, ...] = ()
    repairs: tuple[FileChange, ...] = ()
    notes: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    tokenizer: str | None = None
    emitted: str | None = None


class TranslateReport(Struct, frozen=True, kw_only=True):
    """`undecided` says why --gpu could not be answered."""

    schema: Literal[1] = 1
    argv: tuple[str, ...]
    env: dict[str, str]
    builder: Builder
    changes: tuple[Change, ...]
    findings: tuple[Finding, ...]
    undecided: str | None = None
