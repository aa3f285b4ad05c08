"""JSON output. It is ASCII, so that any file name survives any locale."""

import json

import msgspec


def to_json(result: object) -> str:
    plain = msgspec.to_builtins(result)
    try:
        # json's own indenting is pure Python, and holds every fragment of a large report at once.
        return msgspec.json.format(json.dumps(plain), indent=2) + "\n"
    except msgspec.DecodeError:  # a file name that is not Unicode
        return json.dumps(plain, indent=2) + "\n"
