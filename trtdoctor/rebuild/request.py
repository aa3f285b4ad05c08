"""One rebuild, as the user asked for it."""

from typing import Literal

from msgspec import Struct


class RebuildRequest(Struct, frozen=True, kw_only=True):
    path: str
    target: str
    output: str
    model: str | None = None
    checkpoint: str | None = None
    gpu: str | None = None
    settings: tuple[str, ...] = ()
    runner: str = "auto"
    python: str | None = None
    examples: str | None = None
    force: bool = False
    dry_run: bool = False
    emit: Literal["script", "kubernetes"] | None = None
    volume: str | None = None
    token_secret: str | None = None
    mounts: tuple[str, ...] = ()
    matrix_files: tuple[str, ...] = ()

    @property
    def runs_here(self) -> bool:
        return not self.dry_run and self.emit is None
