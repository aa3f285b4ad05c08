"""One pass over a log, in constant memory: where each signature first occurs."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice, pairwise

from ahocorasick_rs import BytesAhoCorasick, Implementation
from msgspec import Struct

from trtdoctor.logs.cleaning import clean
from trtdoctor.logs.notable import NotableLines
from trtdoctor.logs.results import Line
from trtdoctor.logs.signatures import Signature, Text, signatures
from trtdoctor.logs.window import Window, flatten

_MARGIN = 1 << 13  # more than a message takes, even in the rows of a wide table
_REPEATS = 32  # each rank repeats a text, and a second attempt may give it other values
# TensorRT 10 prints the numbers of the plan's version as bytes, and stops at a zero.
_VERSION_AS_BYTES = re.compile(rb" got \r?([\n\x0b])\.([\x01-\x1f])\.(?:([\x01-\x1f])\.([\x01-\xff]), please)?")


class Hit(Struct, frozen=True):
    signature: Signature
    line: Line
    position: int  # in the cleaned log, which orders the hits of one line
    values: dict[str, str]


class Scan:
    """Windows overlap, and each answers only for its middle, where every text has all that surrounds it."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        data = signatures()
        self._hits: list[Hit] = []
        self._seen: Counter[Text] = Counter()
        self._trouble_texts = [text for signature in data.trouble for text in _texts(signature)]
        named = [text for signature in (*data.fact, *data.start, *data.cause) for text in _texts(signature)]
        self._watch(named)
        self.notable = NotableLines(data.noise)
        self.start: Hit | None = None
        self.trouble: Hit | None = None  # the first line at error level after the start
        self.plan_version: tuple[int, ...] = ()
        self.is_empty = True
        tail, line, begin, self._offset = b"", 1, 0, 0
        for piece, following in pairwise(chain(pieces, [b""])):
            self._read_plan_version(piece)
            window = Window(tail + clean(piece), line)
            end = max(len(window.text) - _MARGIN * bool(following), begin)
            self.is_empty &= not window.flat
            self._search(window, begin, end)
            self.notable.read(window, len(tail))
            dropped = max(end - _MARGIN, 0)
            tail, line, begin = window.text[dropped:], window.number(dropped), end - dropped
            self._offset += dropped

    def hits(self, among: tuple[Signature, ...]) -> list[Hit]:
        wanted = set(map(id, among))
        return sorted((hit for hit in self._hits if id(hit.signature) in wanted), key=lambda hit: hit.position)

    def _watch(self, texts: list[Text]) -> None:
        self._texts = texts
        self._automaton = _automaton(tuple(text.anchor for text in texts))

    def _read_plan_version(self, piece: bytes) -> None:
        at = -1 if self.plan_version else piece.find(b"expecting library version ")
        if at >= 0 and (match := _VERSION_AS_BYTES.search(piece, at, at + 80)):
            self.plan_version = tuple(number[0] for number in match.groups() if number)

    def _search(self, window: Window, begin: int, end: int) -> None:
        found = {match[0] for match in self._automaton.find_matches_as_indexes(window.flat, overlapping=True)}
        present = [self._texts[index] for index in sorted(found)]
        for text in (text for text in present if text not in self._trouble_texts):
            for hit in islice(self._matches(text, window, begin, end), _REPEATS - self._seen[text]):
                self._seen[text] += 1
                self._hits.append(hit)
        if self.start is None and present:
            self.start = next(iter(self.hits(signatures().start)), None)
            if self.start:
                present += self._trouble_texts
                self._watch(self._texts + self._trouble_texts)
        if self.start and self.trouble is None:
            begin = max(begin, self.start.position - self._offset)
            texts = [text for text in present if text in self._trouble_texts]
            first = [hit for text in texts for hit in islice(self._matches(text, window, begin, end), 1)]
            self.trouble = min(first, key=lambda hit: hit.position, default=None)
            self._seen.update(dict.fromkeys(self._trouble_texts if first else (), _REPEATS))
        if any(self._seen[text] >= _REPEATS for text in present):
            self._watch([text for text in self._texts if self._seen[text] < _REPEATS])

    def _matches(self, text: Text, window: Window, begin: int, end: int) -> Iterator[Hit]:
        if not all(literal in window.flat for literal in text.literals if literal != text.anchor):
            return
        if text.signature.regex:
            for match in re.compile(text.signature.regex.encode()).finditer(window.text, begin):
                if match.start() >= end:
                    return
                yield Hit(text.signature, window.line(*match.span()), self._offset + match.start(), {})
            return
        for match in text.pattern().finditer(window.flat, len(flatten(window.text[:begin]))):
            start, stop = window.position(match.start()), window.position(match.end() - 1) + 1
            if start >= end:
                return
            values = {name: _value(window, match, name, kind) for name, kind in text.kinds.items()}
            if text.kinds and not text.literals[-1]:
                stop = window.position(match.start(list(text.kinds)[-1]))  # the last value may run into later lines
            yield Hit(text.signature, window.line(start, stop), self._offset + start, values)


@lru_cache(maxsize=2)
def _automaton(anchors: tuple[bytes, ...]) -> BytesAhoCorasick:
    return BytesAhoCorasick(anchors, implementation=Implementation.DFA)


def _texts(signature: Signature) -> list[Text]:
    return [Text(signature, template) for template in signature.texts]


def _value(window: Window, match: re.Match[bytes], name: str, kind: str) -> str:
    start, end = match.span(name)
    if kind == "rest":
        return window.rest(start)
    # Only a value with no words after it needs a space to end it.
    return window.value(start, end, one_word=end == match.end())
