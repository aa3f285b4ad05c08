"""The progress of a long scan, on standard error."""

import shutil
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from trtdoctor.wording import counted, printable

_TERMINAL_SECONDS, _LOG_SECONDS = 0.2, 10.0


def show_progress(paths: Sequence[str], done: threading.Event, seconds_so_far: float) -> None:
    """Until `done`: one line that is redrawn on a terminal, and a new one now and then in a log."""
    started, on_terminal, width = time.monotonic() - seconds_so_far, sys.stderr.isatty(), 0
    with suppress(OSError):
        while True:
            line = f"trtdoctor: {counted(len(paths), 'engine')} read in {time.monotonic() - started:.0f} s"
            if on_terminal:
                width = shutil.get_terminal_size().columns - 1
                room = width - len(line) - 2
                latest = printable(paths[-1]).encode("ascii", "replace").decode()[-room:] if paths and room > 8 else ""
                print(f"\r{f'{line}  {latest}'[:width].ljust(width)}", end="", file=sys.stderr, flush=True)
            else:
                print(line, file=sys.stderr, flush=True)
            if done.wait(_TERMINAL_SECONDS if on_terminal else _LOG_SECONDS):
                break
        if on_terminal:
            print(f"\r{' ' * width}\r", end="", file=sys.stderr, flush=True)
