"""The builder's options and the converters of each release, from compat_matrix/."""

from functools import cache
from typing import Literal

from msgspec import Struct

from trtdoctor.matrix.files import read_data
from trtdoctor.matrix.versions import numbers

Line = tuple[int, ...]  # a release's major and minor
Value = bool | int | float | str | tuple[str, ...] | None
Kind = Literal["switch", "toggle", "int", "float", "text", "list", "unknown"]


def line_text(line: Line) -> str:
    return ".".join(map(str, line))


def covers(spans: str, line: Line) -> bool:
    """Spans are written as '0.9-0.15', '0.12-' or '0.8 0.11-'."""
    parts = (span.partition("-") for span in spans.split())
    return any(
        numbers(first) <= line <= (numbers(last) if last else line if dash else numbers(first))
        for first, dash, last in parts
    )


def names_at(by_span: dict[str, str], line: Line) -> list[str]:
    return [name for spans, names in by_span.items() if covers(spans, line) for name in names.split()]


def all_names(by_span: dict[str, str]) -> list[str]:
    return [name for names in by_span.values() for name in names.split()]


class Form(Struct, frozen=True, forbid_unknown_fields=True):
    """How one release takes an option. A switch takes no value; a toggle takes enable or disable."""

    kind: Kind
    default: bool | int | float | str | None = None
    choices: str = ""

    @property
    def value_if_omitted(self) -> Value:
        return False if self.kind == "switch" else self.default


class Option(Struct, frozen=True, forbid_unknown_fields=True):
    since: dict[str, Form]
    until: str | None = None
    role: Literal["setting", "tuning", "invocation", "derived", "spelling"] = "setting"
    key: str | None = None
    aliases: tuple[str, ...] = ()
    essential: bool = False
    gone: str | None = None
    runtime: str | None = None
    variable: str | None = None

    def at(self, line: Line) -> Form | None:
        forms = [form for since, form in self.since.items() if numbers(since) <= line]
        return forms[-1] if forms and (self.until is None or line <= numbers(self.until)) else None

    def nearest(self, line: Line) -> Form:
        """Its form in that release, or else in the closest one that has it."""
        forms = list(self.since.values())
        return self.at(line) or forms[-1 if self.until and line > numbers(self.until) else 0]

    @property
    def default_changed(self) -> bool:
        return len({form.value_if_omitted for form in self.since.values()}) > 1

    def variable_at(self, line: Line) -> str | None:
        """The environment variable that took the flag's place."""
        return self.variable if self.until and line > numbers(self.until) else None

    def why_absent(self, line: Line) -> str:
        if self.until and line > numbers(self.until):
            return self.runtime or self.gone or f"trtllm-build has no such option after {self.until}."
        return f"trtllm-build has no such option before {next(iter(self.since))}."


class BuildOptions(Struct, frozen=True):
    releases: tuple[str, ...]
    options: dict[str, Option]

    @property
    def lines(self) -> list[Line]:
        return [numbers(release) for release in self.releases]


class Family(Struct, frozen=True, forbid_unknown_fields=True):
    folders: tuple[str, ...]
    architectures: dict[str, str]
    flags: dict[str, str]
    legacy_names: tuple[str, ...] = ()
    library: str = ""
    library_weight_only: str = ""
    library_calibrates: str = ""
    gptq: str = ""


class Quantizer(Struct, frozen=True, forbid_unknown_fields=True):
    library: str
    flags: dict[str, str]
    formats: dict[str, str]


class CheckpointKeys(Struct, frozen=True, forbid_unknown_fields=True):
    complete: dict[str, str]
    quantization: dict[str, str]
    mapping: dict[str, str]
    architectures: dict[str, str]


class Converters(Struct, frozen=True):
    unread: str
    package_index: str
    checkpoint: CheckpointKeys
    quantizer: Quantizer
    families: dict[str, Family]

    def family_of(self, architecture: str | None) -> str | None:
        """By a Hugging Face or TensorRT-LLM architecture, or by the name in a legacy config."""
        for name, family in self.families.items():
            if architecture in (*all_names(family.architectures), *family.legacy_names):
                return name
        return None


@cache
def build_options() -> BuildOptions:
    return read_data("build_options.toml", BuildOptions)


@cache
def converters() -> Converters:
    return read_data("converters.toml", Converters)


def form_of(name: str, line: Line) -> Form | None:
    option = build_options().options.get(name)
    return option.at(line) if option else None
