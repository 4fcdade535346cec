"""The ratios and values of one metric of a case that was timed in turns."""

import math
from collections import defaultdict
from collections.abc import Iterable

from allocbench.model.allocators import BASELINE
from allocbench.model.cost import CostSample
from allocbench.stats import turns
from allocbench.stats.ratios import Independent, LogRatios

_Readings = dict[str, dict[int, turns.Reading]]  # by label and block; against glibc


class InTurns:
    def __init__(self, samples: Iterable[CostSample], metric: str) -> None:
        self._timed: _Readings = defaultdict(dict)
        self._trials: _Readings = defaultdict(dict)
        self._alone: dict[str, list[float]] = defaultdict(list)
        usable = [s for s in samples if s.turns and s.metrics.get(metric, 0) > 0]
        glibc = {s.block: s.metrics for s in usable if s.allocator == BASELINE}
        for sample in usable:
            record, label, block = sample.turns, sample.allocator, sample.block or 0
            assert record
            beside = glibc.get(block, {}) if record.baseline is None else record.baseline
            if (divisor := beside.get(metric, 0)) > 0:
                log = math.log(sample.metrics[metric] / divisor)
                self._timed[label][block] = (record.seconds, log)
            if (short := record.short.get(metric, 0)) > 0:
                self._trials[label][block] = (record.short_seconds, math.log(short))
            if (alone := record.alone.get(metric, 0)) > 0:
                self._alone[label].append(math.log(alone))

    def _quotient(self, label: str, divisor: str) -> Independent | None:
        def between(readings: _Readings) -> list[turns.Reading]:
            own = readings[label]
            # A sample has its own group's glibc, even if the block's sample of glibc is missing.
            other = dict.fromkeys(own, (0.0, 0.0)) if divisor == BASELINE else readings[divisor]
            return [(own[b][0], own[b][1] - other[b][1]) for b in own if b in other]

        timed = between(self._timed)
        return turns.corrected(timed, between(self._trials)) if timed else None

    def logs(self, label: str, baseline: str, better: str) -> LogRatios | None:
        """Return the evidence for the cost ratio, which is above 1 for the worse allocator."""
        if not (part := self._quotient(label, baseline)):
            return None
        return LogRatios([], [(1 if better == "lower" else -1, part)])

    def values(self, label: str) -> list[float]:
        """Return estimates of an undisturbed run's figure: one from each allocator's runs alone.

        The ratios are far more precise than those few runs, and so carry each over to this label.
        """
        ratios = {a: part.mean for a in self._timed.copy() if (part := self._quotient(a, BASELINE))}
        if label not in ratios:
            return [math.exp(log) for log in self._alone[label]]
        return [
            math.exp(log - ratios[other] + ratios[label])
            for other in ratios
            for log in self._alone[other]
        ]
