"""JSON output. It is ASCII, so that any file name survives any locale."""

import json

import msgspec


def to_json(result: object) -> str:
    return json.dumps(msgspec.to_builtins(result), indent=2) + "\n"
