"""`explain` on logs of 1 GB: under 30 s and 100 MB, and linear in size. Needs 1 GB of temporary disk."""

import random
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from _measure import TRTDOCTOR, Figures, run_once

GIGABYTE, BLOCK = 10**9, 10**6
CRASH = b"The engine plan file is generated on an incompatible device, expecting compute 9.0 got compute 8.6\n"
STARTED = b"I0412 10:00:02.000000 1 http_server.cc:4636] Started HTTPService at 0.0.0.0:8000\n"
LINES = (
    "I0412 10:{0:02}:{0:02}.{1:06} 1 infer_request.cc:{0}] [request id: {1}] Setting state from PENDING to EXECUTING",
    "I0412 10:{0:02}:{0:02}.{1:06} 1 http_server.cc:4580] HTTP request: 2 /v2/models/ensemble/generate {2}",
    '[TensorRT-LLM][INFO] {{"Active Request Count":{0},"Free KV cache blocks":{1},"Max Request Count":64}}',
    "[TensorRT-LLM][INFO] TRTGptModel maxBatchSize: {0}",
    "[TensorRT-LLM][WARNING] [json.exception.out_of_range.403] key 'max_draft_len' not found",
    "[TensorRT-LLM][WARNING] request {1} failed: the client went away after {2}",
)


def server_lines(prefix: str) -> bytes:
    """Requests with random text, facts that repeat, and warnings that look like errors."""
    chance, text = random.Random(0), bytearray()
    while len(text) < BLOCK:
        values = chance.randrange(60), chance.randrange(10**6), chance.randbytes(30).hex(" ", 3)
        text += f"{prefix}{chance.choice(LINES).format(*values)}\n".encode()
    return bytes(text)


SHAPES: dict[str, Callable[[], bytes]] = {
    "server log": lambda: server_lines(""),
    "with Compose prefixes": lambda: server_lines("triton-1  | "),
    "as one line": lambda: server_lines("").replace(b"\n", b" "),
}


def write_log(path: Path, block: bytes, size: int) -> Path:
    """The cause comes last, so the whole log has to be read."""
    with path.open("wb") as file:
        file.write(STARTED)
        for _ in range(-(-size // len(block))):
            file.write(block)
        file.write(CRASH)
    return path


def main() -> None:
    figures = Figures()
    with tempfile.TemporaryDirectory() as folder:
        for name, block in SHAPES.items():
            path = write_log(Path(folder, "log"), block(), GIGABYTE // 4)
            quarter = run_once([TRTDOCTOR, "explain", path])
            whole = run_once([TRTDOCTOR, "explain", write_log(path, block(), GIGABYTE)])
            if (quarter.status, whole.status) != (1, 1):
                raise subprocess.SubprocessError(f"explain did not name the cause in the log {name!r}")
            figures.show(f"1 GB, {name}: time", whole.seconds, "s", 30)
            figures.show(f"1 GB, {name}: peak memory", whole.peak_mb, "MB", 100)
            figures.show(f"1 GB, {name}: against 250 MB", whole.seconds / quarter.seconds, "x", 5)
    figures.exit()


if __name__ == "__main__":
    main()
