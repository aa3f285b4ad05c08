"""A stretch of a cleaned log, and the same with no spacing, in which a wrapped message is whole again."""

import re
from bisect import bisect_right
from functools import cached_property
from itertools import accumulate

from trtdoctor.logs.cleaning import SOFT_BREAK
from trtdoctor.logs.results import Line
from trtdoctor.logs.secrets import without_secrets

# The bar is the border of Triton's status table, which splits messages in mid-word.
_SPACING = bytes(range(33)) + b"|"
_LOWER_CASE = bytes(range(256)).lower()
_BREAK = re.compile(rb"(?: *\|)?\n[ |]*")
_BLOCK = 256
_LEAD, _LONGEST_LINE = 160, 400
_NARROWEST_TERMINAL = 30


def flatten(text: bytes) -> bytes:
    return text.translate(_LOWER_CASE, _SPACING)


def _readable(text: bytes) -> str:
    return without_secrets(" ".join(text.decode("utf-8", "replace").split()))


class Window:
    def __init__(self, text: bytes, first_line: int) -> None:
        self.text, self.flat, self._first_line = text, flatten(text), first_line

    @cached_property
    def _flat_starts(self) -> list[int]:
        blocks = (self.text[at : at + _BLOCK] for at in range(0, len(self.text), _BLOCK))
        return list(accumulate((len(flatten(block)) for block in blocks), initial=0))

    def position(self, flat_index: int) -> int:
        """Where a byte of `flat` lies in `text`."""
        block = bisect_right(self._flat_starts, flat_index) - 1
        kept = (at for at in range(block * _BLOCK, len(self.text)) if self.text[at] not in _SPACING)
        return next(at for index, at in enumerate(kept, self._flat_starts[block]) if index == flat_index)

    def value(self, flat_start: int, flat_end: int, one_word: bool) -> str:
        """A captured value as it was written. A word ends at a space, or with a line that was not wrapped."""
        start, end = self.position(flat_start), self.position(flat_end - 1) + 1
        if one_word:
            for gap in re.finditer(_BREAK.pattern + rb"|[\x00- ]", self.text[start:end]):
                if b"\n" not in gap[0] or not (b"|" in gap[0] or self._is_wrapped(start + gap.start())):
                    end = start + gap.start()
                    break
        return _readable(_BREAK.sub(b"", self.text[start:end]))

    def _is_wrapped(self, line_end: int) -> bool:
        """A terminal cuts every long line at one width, and no line is longer."""
        lengths = [len(line) for line in self.text[max(0, line_end - 2000) : line_end + 2000].split(b"\n")]
        own = line_end - self.text.rfind(b"\n", 0, line_end) - 1
        return _NARROWEST_TERMINAL <= own == max(lengths) and lengths.count(own) > 1

    def number(self, position: int) -> int:
        return self._first_line + self.text.count(b"\n", 0, position)

    def rest_of_line(self, start: int) -> bytes:
        return re.split(rb"[\n\x1e]", self.text[start : start + _LONGEST_LINE], maxsplit=1)[0]

    def rest(self, flat_start: int) -> str:
        return _readable(self.rest_of_line(self.position(flat_start))).rstrip('| ."')

    def excerpt(self, start: int, end: int) -> str:
        """The lines that hold this range, joined, and cut to a length that can be read."""
        floor = max(0, start - _LEAD)
        begin = max(self.text.rfind(b"\n", floor, start), self.text.rfind(SOFT_BREAK, floor, start)) + 1
        is_cut = not begin and floor > 0
        if is_cut:
            # Starting inside a credential would hide what it is from the filter.
            begin = self.text.find(b" ", floor, start) + 1 or start
        text = _readable(_BREAK.sub(b"", self.text[begin:end]) + self.rest_of_line(end)).strip("| ")
        return "..." * is_cut + (text if len(text) <= _LONGEST_LINE else text[: _LONGEST_LINE - 3] + "...")

    def line(self, start: int, end: int) -> Line:
        return Line(self.number(start), self.excerpt(start, end))
