"""Files on this machine."""

import errno
import os
import stat

from trtdoctor.storage.backend import Entry, StorageError

# Without O_NONBLOCK, a file swapped for a FIFO after `stat` would hang the open.
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


def _reason(error: OSError) -> str:
    return (error.strerror or str(error)).lower()


class LocalBackend:
    def stat(self, path: str) -> Entry:
        try:
            status = os.stat(path)
        except ValueError:
            return Entry(path, "missing", path)
        except OSError as error:
            if error.errno == errno.ELOOP:
                return Entry(path, "dangling", path, link=self.link_target(path), reason="a loop of links")
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
                link = self.link_target(path)
                return Entry(path, "missing" if link is None else "dangling", path, link=link)
            return Entry(path, "unreadable", path, link=self.link_target(path), reason=_reason(error))
        if stat.S_ISDIR(status.st_mode):
            return Entry(path, "directory", path)
        if stat.S_ISREG(status.st_mode):
            return Entry(path, "file", path, status.st_size)
        return Entry(path, "special", path, reason="a FIFO" if stat.S_ISFIFO(status.st_mode) else "a device or socket")

    def link_target(self, path: str) -> str | None:
        try:
            return os.readlink(path)
        except (OSError, ValueError):
            return None

    def canonical(self, path: str) -> str:
        return os.path.realpath(path)

    def children(self, path: str) -> dict[str, bool]:
        try:
            with os.scandir(path) as entries:
                return {entry.name: entry.is_symlink() or entry.is_dir() for entry in entries}
        except OSError as error:
            raise StorageError(_reason(error)) from error

    def read(self, path: str, offset: int, length: int) -> bytes:
        try:
            with open(os.open(path, _OPEN_FLAGS), "rb", buffering=0) as file:
                file.seek(offset)
                chunks = []
                while length > 0 and (chunk := file.read(length)):
                    chunks.append(chunk)
                    length -= len(chunk)
                return b"".join(chunks)
        except OSError as error:
            raise StorageError(_reason(error)) from error
