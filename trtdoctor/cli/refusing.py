"""What the commands that change things share: progress on standard error, and refusals on standard output."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from trtdoctor.cli.options import Format, print_json
from trtdoctor.wording import printable


def show_progress(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


@contextmanager
def refusals(output_format: Format, to_stderr: bool = False) -> Iterator[None]:
    from trtdoctor.repair.refusal import Refused
    from trtdoctor.report.page import Page

    try:
        yield
    except Refused as refused:
        if output_format is Format.json:
            print_json(refused.refusal)
        else:
            page = Page()
            for finding in refused.refusal.findings:
                page.finding(finding)
            if to_stderr:
                sys.stderr.write(page.text())
            else:
                page.print()
        raise typer.Exit(refused.status) from None
