"""Marks the best trade-offs: those that no other allocator matches on time, memory and protection.

The estimates decide who is matched, and the intervals how firmly that is said. A lead is clear only
if the two intervals do not overlap. Intervals alone cannot decide: wide ones would leave the most
protective allocator as the only choice, whatever it cost.
"""

from allocbench.render.cells import listed
from allocbench.reports.tradeoff.model import Candidate, Rank, RankBy
from allocbench.stats.interval import Interval


def _costs(candidate: Candidate) -> dict[str, Interval]:
    """Return the three figures that decide the ranking, turned so that lower is better."""
    time, memory, share = candidate.time, candidate.memory, candidate.protection
    assert time and memory and share and share.low is not None and share.high is not None
    missed = Interval(-share.value, -share.high, -share.low)
    return {"time": time, "memory": memory, "protection": missed}


def leads(one: Candidate, other: Candidate) -> dict[str, bool]:
    """Return the figures in which `one` has the better estimate, and whether each lead is clear."""
    theirs = _costs(other)
    return {
        axis: own.clearly_below(theirs[axis])
        for axis, own in _costs(one).items()
        if own.value < theirs[axis].value
    }


def _harmless_lead(candidate: Candidate, rivals: list[Candidate]) -> str:
    """A design that isolates its victims stops little, and must not be written off for that."""
    if candidate.rank_by is RankBy.DEFEATED:  # which gives such a design its credit
        return ""
    own = candidate.rate.value if candidate.rate else 0
    ahead = all(rival.rate and rival.rate.value < own for rival in rivals)
    return "; ahead if harmless runs count" * ahead


def _judge(candidate: Candidate, rivals: list[Candidate]) -> tuple[Rank, str]:
    ahead = [r for r in rivals if leads(r, candidate) and not leads(candidate, r)]
    if clear := [rival for rival in ahead if all(leads(rival, candidate).values())]:
        return (
            Rank.BEATEN,
            f"by {listed([r.name for r in clear])}{_harmless_lead(candidate, ahead)}",
        )
    if ahead:
        nearest = max(ahead, key=lambda rival: sum(leads(rival, candidate).values()))
        unsure = listed([axis for axis, firm in leads(nearest, candidate).items() if not firm])
        reason = f"by {nearest.name}, but not clearly in {unsure}"
        return Rank.CLOSE, reason + _harmless_lead(candidate, ahead)
    level = [rival for rival in rivals if not any(leads(candidate, rival).values())]
    if threats := [rival.name for rival in level if any(leads(rival, candidate).values())]:
        return Rank.PERHAPS, f"no clear lead over {listed(threats)}"
    return Rank.BEST, f"not clearly apart from {listed([r.name for r in level])}" if level else ""


def rank(candidates: list[Candidate]) -> None:
    """Fill in the verdicts, and sort the candidates by verdict and then by protection."""
    field = [candidate for candidate in candidates if candidate.ranked]
    for candidate in candidates:
        if candidate.ranked and len(field) > 1:
            rivals = [rival for rival in field if rival is not candidate]
            candidate.verdict, candidate.reason = _judge(candidate, rivals)
        else:
            reasons = candidate.faults + candidate.gaps or ["nothing to compare it with"]
            candidate.verdict, candidate.reason = Rank.UNRANKED, "; ".join(reasons)

    def place(candidate: Candidate) -> tuple[int, float]:
        group = list(Rank).index(candidate.verdict)
        return group, -candidate.protection.value if candidate.protection else 1

    candidates.sort(key=place)
