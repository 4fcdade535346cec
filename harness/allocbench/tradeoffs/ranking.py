"""Marks the best trade-offs: those that no other allocator matches on time, memory and protection.

The estimates decide who is matched, and the intervals how firmly that is said. A lead is clear only
if the two intervals do not overlap. Intervals alone cannot decide: wide ones would leave the most
protective allocator as the only choice, whatever it cost.
"""

from collections.abc import Sequence

from allocbench.tradeoffs.model import Span, Standing

BEST, PERHAPS = "best trade-off", "perhaps best"
CLOSE, BEATEN, UNRANKED = "probably beaten", "beaten", "not ranked"
_MOST_NAMED = 3


def _costs(standing: Standing) -> dict[str, Span]:
    """Lower is better in all three."""
    time, memory, stopped = standing.time, standing.memory, standing.stop_rate
    assert time and memory and stopped and stopped.low is not None and stopped.high is not None
    missed = Span(-stopped.value, -stopped.high, -stopped.low)
    return {"time": time, "memory": memory, "protection": missed}


def leads(one: Standing, other: Standing) -> dict[str, bool]:
    """Where the first has the better estimate, and whether that lead is clear."""
    theirs = _costs(other)
    return {
        axis: own.high is not None and (low := theirs[axis].low) is not None and own.high < low
        for axis, own in _costs(one).items()
        if own.value < theirs[axis].value
    }


def listed(words: Sequence[str]) -> str:
    if len(words) > _MOST_NAMED:
        words = [*words[: _MOST_NAMED - 1], f"{len(words) - _MOST_NAMED + 1} others"]
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def _harmless_lead(standing: Standing, rivals: list[Standing]) -> str:
    """A design that isolates its victims stops little, and must not be written off for that."""
    own = standing.rate.value if standing.rate else 0
    ahead = all(rival.rate and rival.rate.value < own for rival in rivals)
    return "; ahead if harmless runs count" * ahead


def _judge(standing: Standing, rivals: list[Standing]) -> tuple[str, str]:
    ahead = [r for r in rivals if leads(r, standing) and not leads(standing, r)]
    if clear := [rival for rival in ahead if all(leads(rival, standing).values())]:
        return BEATEN, f"by {listed([r.name for r in clear])}{_harmless_lead(standing, ahead)}"
    if ahead:
        nearest = max(ahead, key=lambda rival: sum(leads(rival, standing).values()))
        unsure = listed([axis for axis, firm in leads(nearest, standing).items() if not firm])
        reason = f"by {nearest.name}, but not clearly in {unsure}"
        return CLOSE, reason + _harmless_lead(standing, ahead)
    level = [rival for rival in rivals if not any(leads(standing, rival).values())]
    if threats := [rival.name for rival in level if any(leads(rival, standing).values())]:
        return PERHAPS, f"no clear lead over {listed(threats)}"
    return BEST, f"not clearly apart from {listed([r.name for r in level])}" if level else ""


def rank(standings: list[Standing]) -> None:
    """Fills in the verdicts, and sorts: the best first, and then by protection."""
    field = [standing for standing in standings if standing.ranked]
    for standing in standings:
        if standing.ranked and len(field) > 1:
            rivals = [rival for rival in field if rival is not standing]
            standing.verdict, standing.reason = _judge(standing, rivals)
            standing.best = standing.verdict == BEST
        else:
            reasons = standing.faults + standing.gaps or ["nothing to compare it with"]
            standing.verdict, standing.reason = UNRANKED, "; ".join(reasons)

    def place(standing: Standing) -> tuple[int, float]:
        group = (BEST, PERHAPS, CLOSE, BEATEN, UNRANKED).index(standing.verdict)
        return group, -standing.stop_rate.value if standing.stop_rate else 1

    standings.sort(key=place)
