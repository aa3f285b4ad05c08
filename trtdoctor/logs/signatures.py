"""The shape of compat_matrix/signatures.toml, whose head explains the fields, and its texts as patterns."""

import re
from functools import cache
from typing import Literal

from msgspec import Struct

from trtdoctor.logs.window import flatten
from trtdoctor.matrix.files import read_data
from trtdoctor.results import Severity

_FIELD = re.compile(r"\{(\w*)(?::(\w+))?\}")
_VALUES = {
    "": rb".{1,300}?",
    "number": rb"\d{1,20}",
    "version": rb"\d{1,4}(?:\.\d{1,4}){1,3}(?:rc\d{1,3})?(?:\.post\d{1,3})?(?:\.dev\d{1,12})?",
    "word": rb"[^'\"(),;*`]{1,300}",
    "rest": rb".{1,200}",
}


class Meaning(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    when: dict[str, str] = {}
    rule: str | None = None
    severity: Severity = "error"
    message: tuple[str, ...] = ()
    found: str = ""
    expected: str = ""
    remedy: tuple[str, ...] = ()
    then: Literal["rebuild", "other-version", "fix"] | None = None
    settings: tuple[str, ...] = ()
    candidates: tuple[str, ...] = ()


class Signature(Meaning, frozen=True, kw_only=True):
    texts: tuple[str, ...]
    not_after: tuple[str, ...] = ()
    not_before: tuple[str, ...] = ()
    regex: str | None = None
    sets: dict[str, str] = {}
    vague: bool = False
    survivable: bool = False
    follows: tuple[str, ...] = ()
    variants: tuple[Meaning, ...] = ()


class Signatures(Struct, frozen=True, forbid_unknown_fields=True):
    noise: tuple[str, ...]
    tags: dict[str, str]
    fact: tuple[Signature, ...]
    start: tuple[Signature, ...]
    trouble: tuple[Signature, ...]
    cause: tuple[Signature, ...]


@cache
def signatures() -> Signatures:
    return read_data("signatures.toml", Signatures)


class Text:
    """One wording of a signature. The expression is compiled only once its words have been seen."""

    def __init__(self, signature: Signature, template: str) -> None:
        self.signature, self.template = signature, template
        self.literals = [flatten(part.encode()) for part in _FIELD.split(template)[::3]]
        self.kinds = {name: kind for name, kind in _FIELD.findall(template) if name}
        self.anchor = max(self.literals, key=len)

    def pattern(self) -> re.Pattern[bytes]:
        first = re.escape(self.literals[0])
        parts = [first] + [rb"(?<!%s%s)" % (_escaped(text), first) for text in self.signature.not_after]
        for (name, kind), literal in zip(_FIELD.findall(self.template), self.literals[1:], strict=True):
            value = _VALUES[kind] + b"?" * (kind == "word" and bool(literal))
            parts.append(rb"(?P<%s>%s)" % (name.encode(), value) if name else rb".{0,300}?")
            parts.append(re.escape(literal))
        parts += [rb"(?!%s)" % _escaped(text) for text in self.signature.not_before]
        return re.compile(b"".join(parts))


def _escaped(text: str) -> bytes:
    return re.escape(flatten(text.encode()))
