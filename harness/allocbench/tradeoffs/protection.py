"""The protection half: shares over the probes that the allocators have in common."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from allocbench.allocators.catalogue import BASELINE
from allocbench.analyse import rates
from allocbench.kinds.protect.catalogue import PROBES
from allocbench.store import Run
from allocbench.tradeoffs.entrants import Entrants
from allocbench.tradeoffs.model import Span, Standing, common_ground

_Batch = tuple[str, str, int]  # bug class, probe and size
_NO_CREDIT = rates.Rate(0, 0, 0)


def _weights(batches: set[_Batch]) -> dict[_Batch, float]:
    """Equal among bug classes, among the probes of a class, and among the sizes of a probe."""
    sizes = Counter(batch[:2] for batch in batches)
    probes = Counter(bug_class for bug_class, _ in sizes)
    return {b: 1 / (len(probes) * probes[b[0]] * sizes[b[:2]]) for b in sorted(batches)}


def weighted_mean(parts: Sequence[tuple[float, rates.Rate]]) -> Span:
    """Of independent shares. Their Wilson margins add in quadrature, each side by itself."""
    total = math.fsum(weight for weight, _ in parts)
    # Rounded, so that equal shares tie whichever probes they came from.
    mean = round(math.fsum(weight * rate.value for weight, rate in parts) / total, 12)
    below = math.hypot(*(weight * (rate.value - rate.low) for weight, rate in parts)) / total
    above = math.hypot(*(weight * (rate.high - rate.value) for weight, rate in parts)) / total
    return Span(mean, max(mean - below, 0), min(mean + above, 1))


class Protection:
    def __init__(self, runs: Sequence[Run], entrants: Entrants) -> None:
        self._counts: dict[str, dict[_Batch, dict[str, int]]] = defaultdict(dict)
        self._repeated = False
        for run in runs:
            names = entrants.of(run)
            for job, sample in run.finished():
                if job.spec["part"] == PROBES and job.allocator in names:
                    batch = (run.plan.cases[job.case]["group"], job.case, job.spec["size"])
                    self._add(names[job.allocator], batch, sample["metrics"], job.allocator)
        self._weights = _weights(common_ground(self._counts))

    def _add(self, name: str, batch: _Batch, counts: dict[str, int], label: str) -> None:
        """Never pooled: two folders with one seed hold the same trials."""
        earlier = self._counts[name].get(batch)
        self._repeated |= bool(earlier) and label != BASELINE
        if not earlier or counts["trials"] >= earlier["trials"]:
            self._counts[name][batch] = counts

    def basis(self) -> list[str]:
        if not self._weights:
            return []
        classes = dict.fromkeys(batch[0] for batch in self._weights)
        probes, sizes = ({batch[part] for batch in self._weights} for part in (1, 2))
        lines = [
            f"Protection weighs these bug classes equally: {', '.join(classes)}. "
            f"Probes: {len(probes)}. Sizes in bytes: {', '.join(map(str, sorted(sizes)))}. "
            "The intervals cover chance in the trials, not the choice of probes."
        ]
        if self._repeated:
            lines.append("Of a probe in several folders, the batch with most trials counts.")
        return lines

    def warnings(self) -> list[str]:
        left_out = {b for own in self._counts.values() for b in own} - self._weights.keys()
        probes = ", ".join(sorted({batch[1] for batch in left_out}))
        text = "Left out of protection at some or all sizes, as not every allocator ran them: "
        return [f"{text}{probes}."] if left_out else []

    def fill(self, standing: Standing) -> None:
        own = self._counts.get(standing.name, {})
        if not self._weights or not self._weights.keys() <= own.keys():
            standing.gaps.append(f"protection not measured{' on these probes' * bool(own)}")
            return
        stopped = {batch: rates.stop_rate(own[batch]) for batch in self._weights}
        if invalid := sum(rate is None for rate in stopped.values()):
            standing.faults.append(f"no valid trial in {invalid} of {len(stopped)} probe batches")
            if invalid == len(stopped):
                return
        by_class = defaultdict(list)
        for batch, weight in self._weights.items():
            by_class[batch[0]].append((weight, stopped[batch] or _NO_CREDIT))
        standing.stop_rate = weighted_mean([part for parts in by_class.values() for part in parts])
        standing.rate = weighted_mean(
            [(weight, rates.rate(own[b]) or _NO_CREDIT) for b, weight in self._weights.items()]
        )
        standing.classes = {name: weighted_mean(parts).value for name, parts in by_class.items()}
