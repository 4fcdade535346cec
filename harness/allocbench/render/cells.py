"""How numbers, ratios and shares are written in tables and sentences."""

import math
from collections.abc import Sequence

from allocbench.render.report import Cell
from allocbench.stats.interval import Interval

ABSENT = Cell("–", tone="muted")
NOISE_MARK = "~"  # before a ratio whose interval holds 1
DOUBT_MARK = "†"  # after a benchmark whose figures may mislead, and before the note that says why
_MOST_NAMED = 3


def number(value: float) -> str:
    """Write three significant digits, or all the whole ones, and never an exponent."""
    value = value if abs(value) >= 1000 else float(f"{value:.3g}")
    digits = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{max(digits, 0)}f}"


def factor(value: float) -> str:
    return f"{value:.2f}" if value < 10 else number(value)


def whole_percent(share: float) -> int:
    """Round a share to a percentage, but give 0 only for none and 100 only for all."""
    return min(max(round(100 * share), int(share > 0)), 100 - (share < 1))


def percent(share: float) -> str:
    return f"{whole_percent(share)}%"


def size_name(size: int) -> str:
    for unit, name in ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")):
        if size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def listed(words: Sequence[str]) -> str:
    """Join words as "a, b and c", and shorten a longer list."""
    if len(words) > _MOST_NAMED:
        words = [*words[: _MOST_NAMED - 1], f"{len(words) - _MOST_NAMED + 1} others"]
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def ratio_cell(ratio: Interval) -> Cell:
    text = f"{factor(ratio.value)}×"
    if ratio.bounds is None:
        return Cell(text)
    interval = "–".join(map(factor, ratio.bounds))
    if ratio.holds(1):
        return Cell(NOISE_MARK + text, interval)
    return Cell(text, interval, "bad" if ratio.value > 1 else "good")


def share_cell(share: Interval | None) -> Cell:
    """A share is None if none of its trials was valid."""
    if share is None:
        return Cell("invalid", tone="failed")
    return Cell(
        percent(share.value), "–".join(str(whole_percent(end)) for end in share.bounds or ())
    )
