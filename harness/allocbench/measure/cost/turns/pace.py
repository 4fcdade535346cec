"""What a run has learnt of one case, and the turns and groups that follow from that."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import median

from allocbench.measure.cost.turns import figures
from allocbench.model.allocators import BASELINE
from allocbench.model.cost import CostSample, Pass, Timing

# Short turns cancel more noise, and long ones bring less bias. The bias grows with an allocator's
# effect, so it matters least among allocators that are close, and most once many blocks have
# brought the noise down. These are the seconds of the fastest allocator's turns.
_USUAL, _LATER, _LONGEST = 0.02, 0.04, 0.25
_CLOSE_WITHIN, _LATER_AFTER_BLOCKS = 1.1, 10
_ROUNDS = 80  # a long workload needs no more, and so gets longer turns
_CLOSE_FACTOR, _TRIAL_FACTOR = 2, 8  # how many times shorter those turns are
_MEMORY_MARGIN, _SPARE_MIB = 1.25, 16
_SURPRISE = 0.03  # a gap between the log ratios of a trial and of its timed block


class Pace:
    """It learns from stored samples alone, so a resumed run goes on as it began."""

    def __init__(self) -> None:
        self.timing: Timing | None = None  # settled by the first timed block
        self.obstacle = ""
        self.warm_up: CostSample | None = None
        self.outputs: set[str] = set()  # glibc's
        self.baseline_failed = False
        self._mib: dict[str, float] = defaultdict(float)
        self._seconds: dict[int, dict[str, float]] = defaultdict(dict)  # by block and label
        self._first: dict[str, float] = {}  # until there is a timed block
        self._tried: dict[str, CostSample] = {}  # the latest that came with a trial, by label

    def learn(self, sample: CostSample) -> None:
        label, metrics = sample.allocator, sample.metrics
        if label == BASELINE:
            self.baseline_failed |= not sample.ok
            self.outputs |= {sample.output} - {""}
        if sample.pass_ is Pass.WARM_UP:
            self.warm_up = sample
        peaks = (metrics.get("memory"), metrics.get("max_rss"), sample.watched_max_rss)
        self._mib[label] = max(self._mib[label], *(peak or 0 for peak in peaks))
        if sample.pass_ is Pass.TIME:
            self.timing = Timing.TURNS if sample.turns else Timing.SERIAL
            self.obstacle = sample.obstacle
            if sample.ok and sample.turns:
                self._seconds[sample.block or 0][label] = figures.seconds(sample)
                if sample.turns.short:
                    self._tried[label] = sample

    def is_surprised(self, metric: str) -> bool:
        """Return whether the last trial shows a bias, or else met a stall of the machine."""
        glibc = self._tried[BASELINE].metrics if BASELINE in self._tried else {}
        for sample in self._tried.values():
            assert sample.turns
            short, beside = sample.turns.short.get(metric), sample.turns.baseline or glibc
            quotient = (short or 0) * beside.get(metric, 0) / sample.metrics[metric]
            if quotient and abs(math.log(quotient)) > _SURPRISE:
                return True
        return False

    def expect(self, samples: Iterable[CostSample]) -> None:
        """Go by the durations of these samples until a timed block has better ones."""
        self._first |= {s.allocator: figures.seconds(s) for s in samples if s.ok}

    def _expected(self, labels: Sequence[str]) -> list[float]:
        """Return the seconds that each will take. One that has always failed counts as glibc."""
        blocks = [block for block in self._seconds.values() if BASELINE in block][-9:]
        blocks = blocks or [{BASELINE: 1} | self._first]
        baseline = median(block[BASELINE] for block in blocks)
        ratios = ([b[label] / b[BASELINE] for b in blocks if label in b] for label in labels)
        return [baseline * median(own or [1]) for own in ratios]

    def lengths(self, labels: Sequence[str], block: int, trial: bool) -> list[float]:
        """Return turns with which these allocators should all finish in the same round."""
        expected = self._expected(labels)
        fastest = min(expected)
        length = max(_USUAL, min(fastest / _ROUNDS, _LONGEST))
        if trial:
            length /= _TRIAL_FACTOR
        elif max(expected) < _CLOSE_WITHIN * fastest:
            length /= _CLOSE_FACTOR
        elif block > _LATER_AFTER_BLOCKS:
            length = max(length, _LATER)
        return [length * seconds / fastest for seconds in expected]

    def groups(
        self, labels: Sequence[str], memory_mib: float, disk_mib: float, most: float = math.inf
    ) -> tuple[list[list[str]], bool]:
        """Split the allocators into groups that each begin with glibc, and say whether all fit.

        Scratch files count as memory too, since they should stay in the page cache.
        """
        scratch = self.warm_up.scratch_mib if self.warm_up else 0

        def fits(group: list[str]) -> bool:
            need = sum(self._mib[label] + scratch + _SPARE_MIB for label in group)
            within = _MEMORY_MARGIN * need <= memory_mib and len(group) <= most
            return within and _MEMORY_MARGIN * scratch * len(group) <= disk_mib

        groups = [[BASELINE]]
        for label in (label for label in labels if label != BASELINE):
            if len(groups[-1]) > 1 and not fits([*groups[-1], label]):
                groups.append([BASELINE])
            groups[-1].append(label)
        return groups, all(map(fits, groups))
