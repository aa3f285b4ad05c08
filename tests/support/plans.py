"""Writes synthetic plans: real headers in each release's layout, and no layers. No TensorRT loads them."""

import struct

GIB = 1 << 30
L4_MEMORY = 22 * GIB
_TOKENS = {"byte": (2, "B"), "i32": (7, "i"), "u64": (8, "Q"), "i64": (9, "q"), "bool": (10, "?")}
_FOOTER = b"\x99\x8b\x8d\x8b"


class _Writer:
    def __init__(self, version):
        self.version = version
        self.high_bit = 0x8000 if version >= (8, 2) else 0

    def put(self, kind, *values):
        number, code = _TOKENS[kind]
        return b"".join(struct.pack("<HH" + code, number | self.high_bit, 1, value) for value in values)

    def nested(self, number, body):
        if self.version < (8,):
            return struct.pack("<HH", number, 1) + body
        return struct.pack("<HH", number | 0x8000, 1) + body + struct.pack("<H", ~(number | 0x8000) & 0xFFFF)

    def blob(self, data):
        return self.put("i64", len(data)) + data

    def device(self, sm, sm_count, memory, memory_first):
        put, (major, minor) = self.put, divmod(sm, 10)
        if memory_first:
            values = (2040000, 6251000, 192, 49152, 102400, sm_count, 0, 1024, 1024, major, minor, 512)
            return put("i64", memory) + put("u64", 1 << 25, 1 << 24) + put("i32", *values)
        start = put("i32", major, minor, 2040000, 6251000, 192) + put("u64", 1 << 25, 1 << 24)
        limits = put("bool", False) + put("i32", 1024, 2**31 - 1, 65535, 65535)
        return start + put("i32", 49152, 102400, 512, sm_count) + limits + put("i64", memory)


def _string(text):
    length = struct.pack("<Q", len(text))
    return b"\x18\x80\x01\x00" + length + b"\x01\x80\x0c\x80\x01\x00" + length + text.encode()


def _archive(version, device, level, stripped, streaming, inline_weights, plugins):
    writer = _Writer(version)
    put, nested, blob = writer.put, writer.nested, writer.blob
    body = put("byte", *version)
    if version >= (8, 6):
        body += struct.pack("<HH", 0x80D2, 1) + put("i32", level)
    body += nested(0x21, device) if version < (8,) else nested(0x12, nested(0x10, device))
    if version >= (10,):
        body += put("bool", False)
        body += put("bool", stripped) + put("i64", 0, 0) if version >= (10, 6) else nested(0x9E, blob(inline_weights))
        body += nested(0xE9, blob(b"") + blob(b"") + put("i32", 0) + put("i64", 0, 0))
        body += nested(0xE8, put("i32", 0) + put("bool", False, True, streaming))
    elif version >= (8,):
        body += nested(0xB0, blob(inline_weights))
    for namespace, name in plugins:
        body += nested(0xEC, _string(name) + _string("1") + _string(namespace))
    body += b"\x8f\x8b\x8d\x8b" * (version >= (8, 4))
    if version >= (10, 6):
        return struct.pack("<4sIQI", b"ptrt", 239, len(body), 0) + body
    if version >= (8,):
        return struct.pack("<4sIIIQ", b"ptrt", 0, 236, 0, len(body)) + body
    return struct.pack("<4sIIQI", b"ptrt", 96, 0, len(body), 0) + body


def plan_bytes(
    tensorrt="10.8.0.43",
    sm=89,
    *,
    sm_count=58,
    memory=L4_MEMORY,
    level=0,
    platform=b"rtrt",
    stripped=False,
    streaming=False,
    inline_weights=b"",
    plugins=(),
    sections=(),
    memory_first=None,
    weights_size=0,
):
    """`sections` names extra sections, placed before the engine. `weights_size` is declared but not written."""
    version = tuple(map(int, tensorrt.split(".")))
    memory_first = version >= (10, 9) if memory_first is None else memory_first
    device = _Writer(version).device(sm, sm_count, memory, memory_first)
    archive = _archive(version, device, level, stripped, streaming, inline_weights, plugins)
    if version < (8, 6):
        return archive
    parts = [(name, b"\x7fELF" + bytes(8188)) for name in sections] + [("ENGN", archive)]
    parts += [("WGHT", b"")] * (version >= (10, 6))
    table, data, start = b"", b"", 32 + 24 * len(parts)
    for name, content in parts:
        size = weights_size if name == "WGHT" else len(content)
        table += struct.pack("<4sIQQ", name[::-1].encode(), 0, start + len(data), size)
        data += content + bytes(-len(content) % 8)
    total = start + len(data) + weights_size + len(_FOOTER)
    tag = platform if version >= (10,) else bytes(4)
    return struct.pack("<4sIQQ4s4s", b"ftrt", 0, len(parts), total, bytes(version), tag) + table + data + _FOOTER


def write_plan(path, tensorrt="10.8.0.43", sm=89, *, weights_size=0, **details):
    """The weights are a hole in the file, so a plan of any size costs no disk."""
    weights_size = weights_size // 8 * 8
    data = plan_bytes(tensorrt, sm, weights_size=weights_size, **details)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(data[:-4])
        file.seek(weights_size, 1)
        file.write(data[-4:])
    return path
