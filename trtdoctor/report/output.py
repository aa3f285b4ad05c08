"""Standard output."""

import os
import sys

from trtdoctor.errors import UsageError


def write(text: str) -> None:
    """A reader that stops early, as `head` does, must not change the exit status. A report that is lost does."""
    if sys.stdout is None:
        raise UsageError("Standard output is closed.")
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except OSError as error:
        # Python flushes once more at exit, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise UsageError(f"Standard output cannot be written: {error.strerror}.") from error
