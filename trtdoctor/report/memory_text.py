"""The memory of one GPU as a bar, and what fits into its cache."""

from trtdoctor.report.page import Page, Span
from trtdoctor.results import MemoryEstimate
from trtdoctor.wording import size_text

_CELLS = 40
_LABEL = "  Memory  "


def add_memory(page: Page, memory: MemoryEstimate) -> None:
    parts = [
        ("#", "blue", memory.weights_bytes, "weights {}"),
        ("+", "yellow", memory.other_bytes, "buffers {} (estimate)"),
        ("=", "green", memory.cache_bytes, "KV cache {}"),
    ]
    cells = min(_CELLS, page.width - 26)
    bar: list[Span] = []
    used = drawn = 0
    for mark, style, size, _ in parts:
        used += size or 0
        end = min(max(round(cells * used / memory.gpu_bytes), drawn + bool(size)), cells)
        bar.append((mark * (end - drawn), style))
        drawn = end
    overflows = memory.weights_bytes + memory.other_bytes > memory.gpu_bytes
    closing = (">", "bold red") if overflows else ("]", "")
    page.gap()
    page.line(_LABEL, "[", *bar, ("." * (cells - drawn), "dim"), closing, f" {size_text(memory.gpu_bytes)}")
    legend = [f"{mark} {text.format(size_text(size))}" for mark, _, size, text in parts if size]
    page.paragraph("  ".join(legend), indent=len(_LABEL), style="dim")
    if memory.tokens == 0:
        page.paragraph("no room is left for the KV cache", len(_LABEL))
    elif memory.tokens is not None:
        sequences = f"{memory.sequences:,} full-length sequence{'s' * (memory.sequences != 1)}"
        page.paragraph(f"about {memory.tokens:,} tokens fit: {sequences} of {memory.sequence_tokens:,}", len(_LABEL))
