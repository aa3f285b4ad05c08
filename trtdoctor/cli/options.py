"""Options that several commands share, and how results are printed."""

from enum import Enum
from typing import Annotated

import typer


class Format(str, Enum):
    text = "text"
    json = "json"


FormatOption = Annotated[Format, typer.Option("--format", case_sensitive=False, help="How to print the result.")]
GpuOption = Annotated[
    str | None,
    typer.Option("--gpu", metavar="GPU", help="H100, a name as nvidia-smi prints it, sm90, g5.12xlarge, or local."),
]
MountOption = Annotated[
    list[str] | None,
    typer.Option("--mount", metavar="INSIDE=OUTSIDE", help="A container's volume, to follow its paths and links."),
]
MatrixOption = Annotated[
    list[str] | None, typer.Option("--matrix", metavar="FILE", help="A TOML file with your own rows for the matrix.")
]
PluginsOption = Annotated[
    bool, typer.Option("--plugins", help="Scan the plans for plugin names. This reads more than their headers.")
]


def print_json(result: object) -> None:
    from trtdoctor.report.as_json import to_json
    from trtdoctor.report.output import write

    write(to_json(result))
