"""The one door to files: paths in, entries and bytes out, with mounts already applied."""

import os
import posixpath
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from trtdoctor.errors import UsageError
from trtdoctor.storage.backend import Backend, Entry
from trtdoctor.storage.local import LocalBackend
from trtdoctor.storage.mounts import Mount, MountTable


def join(folder: str, name: str) -> str:
    return posixpath.join(folder, name)


class Storage:
    """This machine's files. Mounts add a container's paths, so that links made inside it lead somewhere."""

    def __init__(self, mounts: Sequence[Mount] = (), backend: Backend | None = None) -> None:
        self.mounts = tuple(mounts)
        self._backend = backend or LocalBackend()
        for mount in mounts:
            if self._backend.stat(mount.outside).kind in ("missing", "dangling"):
                raise UsageError(f"--mount {mount.inside}={mount.outside}: {mount.outside} does not exist.")
        self._table = MountTable(mounts, self._backend)

    def stat(self, path: str) -> Entry:
        if not self.mounts or not path or "\0" in path:
            return self._backend.stat(path)
        for real in self._candidates(path):
            entry = self._backend.stat(real)
            if entry.kind not in ("missing", "dangling"):
                return replace(entry, path=path)
        return self._through_parent(path)

    def _candidates(self, path: str) -> Iterator[str]:
        """Tries the path as this machine's, then with its links read in the container, then as the container's."""
        absolute = join(os.getcwd(), path)
        folder, name = posixpath.split(absolute)
        starts = ((absolute, False), (self._table.inside(join(self._backend.canonical(folder), name)), True))
        for start, in_container in (*starts, (absolute, True)):
            if start is not None and (real := self._table.follow(start, in_container)) is not None:
                yield real

    def _through_parent(self, path: str) -> Entry:
        """Tells a dangling link from a missing name, also in a folder that only a mount leads to."""
        entry = self._backend.stat(path)
        if entry.kind == "missing":
            folder, name = posixpath.split(path)
            for real in self._candidates(folder):
                if (linked := self._backend.stat(join(real, name))).kind == "dangling":
                    return replace(linked, path=path)
        return entry

    def children(self, folder: Entry) -> dict[str, bool]:
        return self._backend.children(folder.real)

    def identity(self, folder: Entry) -> str:
        return self._backend.canonical(folder.real)

    def read(self, file: Entry, offset: int, length: int) -> bytes:
        length = min(length, file.size - offset)
        return self._backend.read(file.real, offset, length) if length > 0 and offset >= 0 else b""
