"""Deployment files hold signed URLs that storage never opens, and that findings may still quote."""

from typing import TypeVar, cast

from msgspec import Struct
from msgspec.structs import asdict, replace

from trtdoctor.storage.backend import without_secrets

Value = TypeVar("Value")


def cleaned(value: Value) -> Value:
    """A result, or any part of one, with no login or query left in any URL."""
    if isinstance(value, str):
        return cast(Value, without_secrets(value))
    if isinstance(value, tuple):
        return cast(Value, tuple(map(cleaned, value)))
    if isinstance(value, Struct):
        return cast(Value, replace(value, **{name: cleaned(item) for name, item in asdict(value).items()}))
    return value
