"""Writes docs/check.svg: what `trtdoctor check` prints for a fixture in an 80-column terminal."""

import io
import os
import pty
import re
import sys
from pathlib import Path

from rich.console import Console
from rich.text import Text

ROOT = Path(__file__).resolve().parent.parent
ARGUMENTS = ["check", "built-0.16", "--target", "tgi:3.3.4", "--tokenizer", "models/llama-3.2-3b-instruct"]
COLUMNS = 80


def run_in_terminal() -> str:
    printed = bytearray()

    def keep(descriptor: int) -> bytes:
        data = os.read(descriptor, 4096)
        printed.extend(data)
        return data

    os.chdir(ROOT / "fixtures")
    os.environ.update(COLUMNS=str(COLUMNS), TERM="xterm-256color")
    os.environ.pop("NO_COLOR", None)
    pty.spawn([sys.executable, "-m", "trtdoctor", *ARGUMENTS], keep)
    return printed.decode().replace("\r\n", "\n")


def main() -> None:
    typed = Text(f"$ trtdoctor {' '.join(ARGUMENTS[:4])} \\\n    {' '.join(ARGUMENTS[4:])}\n")
    console = Console(record=True, width=COLUMNS, file=io.StringIO())
    for line in (typed + Text.from_ansi(run_in_terminal())).split("\n"):
        # A terminal breaks a long line at its edge, not at a space.
        for row in line.divide(range(COLUMNS, len(line), COLUMNS)):
            console.print(row)
    picture = console.export_svg(title="", unique_id="check").replace("<text ", '<text xml:space="preserve" ')
    (ROOT / "docs/check.svg").write_text(re.sub(r"@font-face \{.*?\}", "", picture, flags=re.DOTALL))


if __name__ == "__main__":
    main()
