"""Compose's ${VAR} interpolation, and the two dialects of env file."""

import re
from collections.abc import Mapping

from trtdoctor.deployment.words import MAX_WORD_LENGTH, Word, opaque, unset, without_unset
from trtdoctor.storage.container import Document

_REFERENCE = re.compile(r"\$(?:(\$)|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)(:?[-+?]|(?=\})))")
_ENTRY = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?([\w.-]+)[ \t]*(?:[=:][ \t]*(?:'([^']*)'|"((?:\\.|[^"\\])*)"|([^\n]*))|$)""",
    re.MULTILINE | re.DOTALL,
)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", '"': '"', "\\": "\\", "$": "$$"}


def interpolate(text: str, variables: Mapping[str, Word]) -> str:
    result, position = "", 0
    while match := _REFERENCE.search(text, position):
        result += text[position : match.start()]
        name, operator, position = match[2] or match[3], match[4] or "", match.end()
        if match[1]:
            result += "$"
            continue
        operand = ""
        if match[3]:
            end = _closing_brace(text, position)
            operand, position = text[position:end], end + 1
        value = variables[name].text if name in variables else None
        is_missing = value is None or (operator[:1] == ":" and not without_unset(value))
        if operator[-1:] == "+":
            value = "" if is_missing else interpolate(operand, variables)
        elif operator[-1:] == "-" and is_missing:
            value = interpolate(operand, variables)
        result += unset(name) if value is None else value
        if len(result) > MAX_WORD_LENGTH:
            return opaque("a_very_long_value")
    return result + text[position:]


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for index in range(start, len(text)):
        depth += {"{": 1, "}": -1}.get(text[index], 0)
        if depth == 0:
            return index
    return len(text)


def read_dotenv(document: Document, outer: Mapping[str, Word]) -> dict[str, Word]:
    """As Compose reads .env and env_file: with quotes, comments and variables."""
    found: dict[str, Word] = {}
    line, counted = 0, 0
    for match in _ENTRY.finditer(document.text):
        name, literal, quoted, bare = match.groups()
        line, counted = line + document.text.count("\n", counted, match.start()), match.start()
        if quoted is not None:
            literal = interpolate(re.sub(r"\\(.)", lambda m: _ESCAPES.get(m[1], m[0]), quoted), {**found, **outer})
        elif bare is not None:
            literal = interpolate(re.split(r" #", bare)[0].strip(), {**found, **outer})
        if literal is not None:
            found[name] = Word(literal, document.locate(line))
        elif name in outer:
            found[name] = Word(outer[name].text, document.locate(line))
    return found


def read_env_file(document: Document, outer: Mapping[str, Word]) -> dict[str, Word]:
    """As docker run --env-file reads it: quotes and $ are part of the value."""
    found = {}
    for index, line in enumerate(document.text.split("\n")):
        name, equals, value = line.lstrip().partition("=")
        if name and not name.startswith("#") and (equals or name in outer):
            found[name] = Word(value if equals else outer[name].text, document.locate(index))
    return found
