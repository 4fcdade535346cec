"""The verdicts on changes, and whether a set of them passes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from enum import StrEnum

from allocbench.render.cells import listed
from allocbench.render.report import Cell, Tone


class Trend(StrEnum):
    """A verdict on one change. Summaries count them in this order."""

    FAILING = "newly-failing"
    REGRESSED = "regressed"
    UNRESOLVED = "unresolved"
    STILL_FAILING = "still-failing"
    FIXED = "fixed"
    IMPROVED = "improved"
    WITHIN = "within-limit"


_TONES: dict[Trend, Tone] = {
    Trend.FAILING: "failed",
    Trend.REGRESSED: "bad",
    Trend.UNRESOLVED: "plain",
    Trend.STILL_FAILING: "muted",
    Trend.FIXED: "good",
    Trend.IMPROVED: "good",
    Trend.WITHIN: "muted",
}


def cell(verdict: Trend) -> Cell:
    return Cell(verdict, tone=_TONES[verdict])


def of_failures(failed: bool, fails: bool) -> Trend:
    """Return the verdict on something that failed in the old run, or fails in the new one."""
    if not fails:
        return Trend.FIXED
    return Trend.STILL_FAILING if failed else Trend.FAILING


def conclude(
    verdicts: Iterable[Trend], vanished: Sequence[str], fail_unresolved: bool, limit: str = ""
) -> tuple[bool, str]:
    """Return whether the gate fails, and a sentence that says why."""
    counts = Counter(verdicts)
    fatal = [Trend.FAILING, Trend.REGRESSED, *[Trend.UNRESOLVED] * fail_unresolved]
    failed = any(counts[verdict] for verdict in fatal) or (fail_unresolved and bool(vanished))
    tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in Trend if counts[verdict])
    if vanished:
        tally += f", and {listed(vanished)} missing from the new run"
    limit = limit and f" with a limit of {limit}"
    return failed, f"{'Failed' if failed else 'Passed'}{limit}: {tally}."
