"""The commands of a guide: its fenced blocks, or a pasted terminal session."""

import re
from collections.abc import Iterator

from trtdoctor.storage.container import Document

_FENCE = re.compile(r"^([ \t]*)(```+|~~~+)[ \t]*(\w*)[^\n]*\n(.*?)(?:^[ \t]*\2|\Z)", re.MULTILINE | re.DOTALL)
_SHELL = ("", "bash", "sh", "shell", "console", "zsh")
_PROMPT = re.compile(r"^(?:\$|\w+@[\w.-]+:[^\s#$]*[#$]) ", re.MULTILINE)


def without_prompts(document: Document) -> Document:
    return Document(_PROMPT.sub("", document.text), document.lines)


def shell_blocks(document: Document) -> Iterator[Document]:
    for block in _FENCE.finditer(document.text):
        if block[3].lower() in _SHELL:
            first = document.text.count("\n", 0, block.start(4))
            text = re.sub(f"(?m)^{block[1]}", "", block[4])
            yield without_prompts(Document(text, document.lines[first : first + text.count("\n") + 1]))
