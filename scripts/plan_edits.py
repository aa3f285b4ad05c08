"""Copies of a plan with one thing changed. Fields are found by searching the bytes, not with trtdoctor's reader."""

import re
import struct
from collections.abc import Iterator

_VERSION = re.compile(rb"\x02[\x00\x80]\x01\x00(.)" * 4, re.DOTALL)
_I32 = rb"\x07[\x00\x80]\x01\x00"
_DEVICE_RECORD = b"\x12\x80\x01\x00\x10\x80\x01\x00"
_MEMORY_FIRST = b"\x09\x80\x01\x00"
_WINDOW = 400

Version = tuple[int, ...]


class Editable:
    """A plan in the container of TensorRT 8.6 and later. Raises ValueError for any other file."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        if not data.startswith(b"ftrt"):
            raise ValueError("no container")
        self._archive = data.index(b"ptrt")
        version = _VERSION.search(data, self._archive, self._archive + _WINDOW)
        if version is None:
            raise ValueError("no version")
        self._version, self.version = version.start() + 4, tuple(b"".join(version.groups()))
        record = data.index(_DEVICE_RECORD, version.end(), self._archive + _WINDOW) + len(_DEVICE_RECORD)
        self._level = version.end() + 8
        # Three 64-bit values and nine 32-bit ones precede the compute capability in the newer record.
        self._sm = record + 4 + (3 * 12 + 9 * 8 if data.startswith(_MEMORY_FIRST, record) else 0)
        if not all(re.match(_I32, data[at - 4 : at]) for at in (self._level, self._sm, self._sm + 8)):
            raise ValueError("unknown layout")

    def edit(
        self,
        version: Version | None = None,
        tag: int | None = None,
        sm: int | None = None,
        level: int | None = None,
        platform: bytes | None = None,
        header_version: Version | None = None,
    ) -> bytes:
        data = bytearray(self.data)
        if version:
            data[24:28] = data[self._version : self._version + 16 : 5] = bytes(version)
        if header_version:
            data[24:28] = bytes(header_version)
        if tag is not None:
            struct.pack_into("<I", data, self._archive + (4 if self._version - self._archive == 24 else 8), tag)
        if sm is not None:
            struct.pack_into("<i", data, self._sm, sm // 10)
            struct.pack_into("<i", data, self._sm + 8, sm % 10)
        if level is not None:
            struct.pack_into("<i", data, self._level, level)
        if platform is not None:
            data[28:32] = platform
        return bytes(data)


def copies(plan: Editable, runtime: Version, gpu: int) -> Iterator[tuple[str, bytes]]:
    """Each name starts with the kind of change."""
    for index in range(4):
        for step in (-1, 1):
            if plan.version[index] + step >= 0:
                version = (*plan.version[:index], plan.version[index] + step, *plan.version[index + 1 :])
                yield f"version-{'.'.join(map(str, version))}", plan.edit(version=version)
    yield "version-in-container-only", plan.edit(header_version=(10, 8, 0, 43))
    yield "version-in-archive-only", plan.edit(version=(10, 8, 0, 43), header_version=runtime)
    for sm in sorted({75, 80, 86, 89, gpu, gpu + 1, 100, 120}):
        yield f"architecture-{sm}", plan.edit(sm=sm)
        for level in (0, 1, 2):
            yield f"level-{level}-sm{sm}", plan.edit(sm=sm, level=level)
    for name, tag in (("none", bytes(4)), ("x86", b"rtrt"), ("jetson", b"utrt"), ("other", b"strt")):
        yield f"platform-{name}", plan.edit(platform=tag)
    data = plan.data
    for length in (0, 3, 31, 60, 300, len(data) // 2, len(data) - 4, len(data) - 1):
        yield f"length-cut-to-{length}", data[:length]
    for extra in (1, 8, 4096):
        yield f"length-plus-{extra}", data + bytes(extra)
    for step in (-1, 1):
        yield f"length-declared{step:+}", data[:16] + struct.pack("<Q", len(data) + step) + data[24:]
    yield "footer-zeroed", data[:-4] + bytes(4)
    yield "footer-one-bit", data[:-1] + bytes([data[-1] ^ 1])
    yield "footer-zero-tail", data[: len(data) // 2].ljust(len(data), b"\0")
