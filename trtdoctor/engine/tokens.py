"""Reads the typed tokens of a TensorRT engine archive. docs/formats.md describes them."""

import struct
from collections.abc import Callable

Read = Callable[[int, int], bytes]

WINDOW = 4096
BYTE, U32, I32, U64, I64, BOOLEAN = 2, 6, 7, 8, 9, 10
_SCALARS = {
    kind: struct.Struct(code)
    for kind, code in ((BYTE, "B"), (U32, "<I"), (I32, "<i"), (U64, "<Q"), (I64, "<q"), (BOOLEAN, "B"))
}
_TYPE_BITS = 0x7FFF


class UnknownLayout(Exception):
    """The next token is not what any known release writes there."""


class Tokens:
    """A cursor that fetches one small window at a time, so that seeking over weights costs nothing."""

    def __init__(self, read: Read, position: int, end: int) -> None:
        self.position = position
        self._read = read
        self._end = end

    def _peek(self, length: int) -> bytes:
        data = self._read(self.position, length) if self.position + length <= self._end else b""
        if len(data) < length:
            raise UnknownLayout
        return data

    def _type_word(self) -> int:
        word, one = struct.unpack("<HH", self._peek(4))
        if one != 1:
            raise UnknownLayout
        return int(word)

    def next_scalar(self) -> int | None:
        """The type of the next token, if it is a number or a boolean."""
        try:
            kind = self._type_word() & _TYPE_BITS
        except UnknownLayout:
            return None
        return kind if kind in _SCALARS else None

    def value(self, *kinds: int) -> int:
        kind = self.next_scalar()
        if kind is None or kind not in kinds:
            raise UnknownLayout
        return self.take(kind)

    def take(self, kind: int) -> int:
        """The value of the token whose type `next_scalar` has just given."""
        self.position += 4
        (value,) = _SCALARS[kind].unpack(self._peek(_SCALARS[kind].size))
        self.position += _SCALARS[kind].size
        if kind == BOOLEAN and value > 1:
            raise UnknownLayout
        return int(value)

    def open(self) -> int:
        """Enters an object, whatever its type number: those change between releases."""
        word = self._type_word()
        if word & _TYPE_BITS in _SCALARS:
            raise UnknownLayout
        self.position += 4
        return word

    def close(self, opened: int) -> None:
        if self._peek(2) != struct.pack("<H", ~opened & 0xFFFF):
            raise UnknownLayout
        self.position += 2

    def skip_blob(self) -> None:
        length = self.value(I64)
        if not 0 <= length <= self._end - self.position:
            raise UnknownLayout
        self.position += length


def windowed(read: Read) -> Read:
    """Serves small reads from the last window fetched."""
    start, window = 0, b""

    def read_from_window(offset: int, length: int) -> bytes:
        nonlocal start, window
        if not start <= offset <= offset + length <= start + len(window):
            start, window = offset, read(offset, max(length, WINDOW))
        return window[offset - start : offset - start + length]

    return read_from_window
