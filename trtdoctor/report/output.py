"""Standard output."""

import os
import sys


def write(text: str) -> None:
    """A reader that stops early, as `head` does, must not change the exit status."""
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
