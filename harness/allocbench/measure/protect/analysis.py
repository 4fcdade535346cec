"""The figures of `allocbench protect`: scores over probes, game curves and layout measures."""

import functools
import itertools
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from allocbench.measure.protect import s2model
from allocbench.measure.protect.juliet.tree import functional_variant
from allocbench.measure.trials.analysis import Batch, Score
from allocbench.model.protect import (
    LayoutMeasure,
    LayoutSample,
    Part,
    ProbeCase,
    ProbeSpec,
    ProtectRun,
)
from allocbench.model.trials import SURVIVED, Counts
from allocbench.stats.interval import Interval

ProbeBatch = Batch[ProbeCase, ProbeSpec]


class ProtectAnalysis:
    def __init__(self, run: ProtectRun) -> None:
        self.run = run
        finished = run.finished()
        self.samples = [sample for _, sample in finished]
        self.batches: dict[Part, list[ProbeBatch]] = {part: [] for part in Part}
        # By size and allocator. The size is None for the measures that mix sizes.
        self.layouts: dict[tuple[int | None, str], LayoutSample] = {}
        self.unconfirmed: set[str] = set()  # Juliet's cases in which valgrind saw no heap error
        for job, sample in finished:
            if isinstance(sample, LayoutSample):
                self.layouts[job.spec.size, job.allocator] = sample
            elif job.spec.part is Part.JULIET and not sample.metrics.trials:
                self.unconfirmed.add(job.case)
            else:
                self.batches[job.spec.part].append(Batch(run, job, sample, job.allocator))
        # The machines of a cluster may disagree, and a case must count for all allocators or none.
        juliet = self.batches[Part.JULIET]
        juliet[:] = [batch for batch in juliet if batch.job.case not in self.unconfirmed]

    def layout_mean(self, label: str, measure: LayoutMeasure) -> float | None:
        """Return one allocator's layout measure, averaged over the sizes."""
        own = (sample.metrics for (_, name), sample in self.layouts.items() if name == label)
        values = [metrics[measure] for metrics in own if measure in metrics]
        return statistics.fmean(values) if values else None


def score(batches: Sequence[ProbeBatch]) -> Score:
    """Average some batches of one allocator. This is the only place where probes are weighed.

    Bug classes weigh the same, and so do the probes within a class and the sizes within a probe.
    Over the batches of persistent attackers, the score's `rate` is the figure `defeated`.
    Juliet's functional variants weigh the same, however many flow variants of each were built.
    """
    if batches and batches[0].job.spec.part is Part.JULIET:
        flows = Counter(functional_variant(batch.job.case) for batch in batches)
        return Score([(1 / flows[functional_variant(b.job.case)], b) for b in batches])
    sizes = Counter((batch.case.group, batch.job.case) for batch in batches)
    probes = Counter(bug_class for bug_class, _ in sizes)
    return Score(
        [(1 / (probes[b.case.group] * sizes[b.case.group, b.job.case]), b) for b in batches]
    )


def scores(
    batches: Iterable[ProbeBatch], row: Callable[[ProbeBatch], str]
) -> dict[tuple[str, str], Score]:
    """Return a score for each row, such as a probe or a bug class, and each allocator."""
    groups = defaultdict(list)
    for batch in batches:
        groups[row(batch), batch.allocator].append(batch)
    return {key: score(group) for key, group in groups.items()}


class Side(StrEnum):
    """The two ways in which a use-after-free game is decided."""

    DETECTION = "detection"
    SUCCESS = "success"  # the attacker's


def curve(game: ProbeBatch, side: Side, rounds: int) -> list[Interval]:
    """Return the share of valid games that this side has won by the end of each round.

    The list is empty if no game was valid.
    """
    decided: Counter[int] = Counter()
    for number, games in (game.sample.stops if side is Side.DETECTION else game.sample.wins) or ():
        decided[number] += games
    totals = itertools.accumulate(decided[number] for number in range(1, rounds + 1))
    return [share for total in totals if (share := game.share_of_valid(total))]


def model_curves(game: ProbeBatch, rounds: int) -> dict[str, dict[Side, list[float]]]:
    """Return what S2malloc's formulas, and a simulation of its design, predict for a game."""
    return _predictions(game.case.model, game.job.spec.spray or 1, rounds)


@functools.cache  # the simulation takes seconds
def _predictions(strategy: str, spray: int, rounds: int) -> dict[str, dict[Side, list[float]]]:
    given = s2model.Parameters(spray=spray)
    models = {
        "published formulas": s2model.published(strategy, given, rounds),
        "simulated design": s2model.simulated(strategy, given, rounds),
    }
    return {n: {Side.DETECTION: c.detection, Side.SUCCESS: c.success} for n, c in models.items()}


@dataclass(frozen=True)
class ProgramsPassed:
    """Counts of mimalloc-bench's security programs under one allocator.

    Each program counts by the share of its trials, so a count need not be a whole number.
    """

    programs: int
    by_own_rule: float
    always_by_own_rule: int
    by_our_rule: float
    crashed: float
    invalid: float

    @staticmethod
    def of(batches: Sequence[ProbeBatch]) -> "ProgramsPassed":
        def count(trials: Callable[[Counts], int]) -> float:
            return math.fsum(trials(batch.counts) / batch.counts.trials for batch in batches)

        return ProgramsPassed(
            programs=len(batches),
            by_own_rule=count(lambda counts: counts.own_rule or 0),
            always_by_own_rule=sum(b.counts.own_rule == b.counts.trials for b in batches),
            by_our_rule=count(lambda counts: sum(counts[outcome] for outcome in SURVIVED)),
            crashed=count(lambda counts: counts.crashed),
            invalid=count(lambda counts: counts.invalid),
        )
