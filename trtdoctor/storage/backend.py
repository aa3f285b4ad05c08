"""What a place that holds files must offer."""

import re
from typing import Literal, Protocol

from msgspec import Struct

from trtdoctor.errors import TrtdoctorError

EntryKind = Literal["file", "directory", "missing", "dangling", "special", "unreadable"]


def is_remote(path: str) -> bool:
    return "://" in path and re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", path) is not None


def without_secrets(text: str) -> str:
    """Any text, with the login and the query cut out of each URL in it."""
    if ":/" not in text:
        return text
    # A password may hold slashes, as AWS secret keys do.
    text = re.sub(r"(://)[^/\s:@]+:(?!\d+/|//)\S{1,200}@", r"\1", text)
    # Outside HTTP, a name before the @ is an Azure container or a Hub model, and only one with a password is a login.
    # A URL that was taken for a file's path has lost one of its slashes.
    text = re.sub(r"(?i)(https?://?)[^/\s?#]*@|(://)(?:[^/\s:@]*:[^/\s]*|hf_\w+)@", r"\1\2", text)
    # After a path with a space in it, only a query's own form shows that it is one.
    return re.sub(r"""(?:((?:://|https?:/)[^\s?]{0,2048})\?|\?(?=[\w-]+=))[^\s'"]*[^\s'".,;:)]""", r"\1", text)


class StorageError(TrtdoctorError):
    """The storage refused or did not answer. The text is the reason alone, such as "permission denied"."""


class Entry(Struct, frozen=True):
    """What a path leads to, links followed."""

    path: str  # as the user or the server names it
    kind: EntryKind
    real: str  # where the backend finds it
    size: int = 0
    link: str | None = None  # for a dangling link, where it points
    reason: str | None = None  # why it is dangling, special or unreadable, and at times why missing

    @property
    def name(self) -> str:
        return self.path.replace("\\", "/").rstrip("/").rpartition("/")[2]


class Backend(Protocol):
    def stat(self, path: str) -> Entry:
        """Never raises: a failure is an entry of kind "unreadable"."""

    def link_target(self, path: str) -> str | None:
        """Where the path points, if it is a link."""

    def canonical(self, path: str) -> str:
        """One name for every path that leads to the same place."""

    def children(self, path: str) -> dict[str, bool]:
        """The names in a folder, each with whether it may be a folder itself. Raises StorageError."""

    def read(self, path: str, offset: int, length: int) -> bytes:
        """Fewer bytes only at the end of the file. Raises StorageError."""
