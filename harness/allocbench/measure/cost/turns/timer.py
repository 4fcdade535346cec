"""Performs the timed blocks of a run whose cases may take turns.

The first timed block of a case settles its method for the whole run. It screens the workload, runs
every allocator alone, and tries them in short turns. If any of that shows an obstacle, the runs
alone become the block's samples.
"""

import math
import random
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from allocbench.base import paths, room
from allocbench.execute import turns
from allocbench.execute.turns import Playing
from allocbench.execute.workbench import Workbench
from allocbench.measure.cost.instruments import Instrument
from allocbench.measure.cost.instruments.screen import Screen
from allocbench.measure.cost.instruments.time import Clock, TurnClock
from allocbench.measure.cost.turns import figures, obstacles
from allocbench.measure.cost.turns.obstacles import Samples
from allocbench.measure.cost.turns.pace import Pace
from allocbench.model.allocators import BASELINE
from allocbench.model.cost import BenchmarkCase, CostJob, CostPlan, CostSample, Pass, Timing, Turns

TRIAL_EVERY = 8  # blocks; these trials come with undisturbed runs
_MOST_SERVERS = 4  # a load that lasts for a fixed time is shared out within its group

Sampler = Callable[[CostJob, type[Instrument]], Playing[CostSample]]


@dataclass(frozen=True)
class _Pair:
    """A sample that took turns, and that of glibc in the same group."""

    own: CostSample
    baseline: CostSample
    seconds: float  # the length of glibc's turns


@dataclass
class _Block:
    """One timed block in the making."""

    case: BenchmarkCase
    number: int
    jobs: dict[str, CostJob]  # by label; always with glibc's, even if that is already stored
    pace: Pace
    sampler: Sampler
    rng: random.Random
    alone: dict[str, CostSample] = field(default_factory=dict)
    trial: dict[str, _Pair] = field(default_factory=dict)

    @property
    def is_hopeless(self) -> bool:
        return bool(self.alone) and not self.alone[BASELINE].ok

    def run_alone(self) -> None:
        self.alone = {a: turns.alone(self.sampler(job, Clock)) for a, job in self.jobs.items()}
        self.pace.expect(self.alone.values())

    def groups(self) -> tuple[list[list[str]], bool]:
        labels = [label for label in self.jobs if label not in self.alone or self.alone[label].ok]
        disk_mib = shutil.disk_usage(paths.temporary()).free / 2**20
        most = _MOST_SERVERS if self.case.details.server else math.inf
        return self.pace.groups(labels, room.memory_mib(), disk_mib, most)

    def take_turns(self, trial: bool) -> dict[str, _Pair]:
        pairs: dict[str, _Pair] = {}
        for group in self.groups()[0]:
            if len(group) == 1:  # glibc needs company to be disturbed as much as in other blocks
                group.append(BASELINE)
            self.rng.shuffle(group)
            lengths = self.pace.lengths(group, self.number, trial)
            works = [self.sampler(self.jobs[label], TurnClock) for label in group]
            samples = dict(zip(group, turns.together(works, lengths, self.rng), strict=True))
            for label, sample in samples.items():
                if self.case.details.server and sample.ok:
                    figures.rescore(sample, self.alone[label])
                if label not in pairs or not sample.ok:
                    pairs[label] = _Pair(sample, samples[BASELINE], lengths[group.index(BASELINE)])
        return pairs

    def run_trial(self) -> Samples:
        self.trial = self.take_turns(trial=True)
        samples = {label: pair.own for label, pair in self.trial.items()}
        self.pace.expect(samples.values())
        return samples

    def _record(self, label: str, pair: _Pair, own_baseline: bool) -> Turns:
        def of(sample: CostSample) -> dict[str, float]:
            return figures.of(self.case, sample)

        short: dict[str, float] = {}
        if trial := self.trial.get(label):
            divisors = of(trial.baseline)
            short = {n: v / divisors[n] for n, v in of(trial.own).items() if divisors.get(n)}
        return Turns(
            seconds=round(pair.seconds, 5),
            baseline=of(pair.baseline) if own_baseline else None,
            alone=of(self.alone[label]) if label in self.alone else {},
            short=short,
            short_seconds=round(trial.seconds, 5) if trial and short else 0,
        )

    def run_timed(self, baseline_is_stored: bool) -> Samples:
        pairs = {} if self.is_hopeless else self.take_turns(trial=False)
        samples = {}
        for label in self.jobs:
            if not (pair := pairs.get(label)):  # it failed alone, or glibc did
                samples[label] = self.alone[label]
                samples[label].turns = Turns(0, baseline={})
                continue
            sample = pair.own
            apart = baseline_is_stored or pair.baseline is not pairs[BASELINE].own
            record = self._record(label, pair, own_baseline=apart and label != BASELINE)
            if not sample.ok:
                sample.detail += "; this was in turns, which --timing serial avoids"
            elif self.case.details.server:  # pauses spoil its other figures, such as latencies
                sample.metrics = self.alone[label].metrics | figures.of(self.case, sample)
            sample.turns, samples[label] = record, sample
        return samples


class TurnTimer:
    """The first job of a block performs all of it, and the others collect their samples."""

    def __init__(
        self, plan: CostPlan, bench: Workbench, sampler: Sampler, history: Iterable[CostSample]
    ) -> None:
        self._plan, self._bench, self._sampler = plan, bench, sampler
        self._forced = plan.settings.timing is Timing.TURNS
        self._blocks = {
            job.id: b for b in plan.blocks for job in b.jobs if job.spec.pass_ is Pass.TIME
        }
        self._paces: dict[str, Pace] = defaultdict(Pace)
        self._stored: set[str] = set()
        self._waiting: dict[str, CostSample] = {}
        for sample in history:
            self.learn(sample)

    def learn(self, sample: CostSample) -> None:
        self._stored.add(sample.job)
        self._paces[sample.case].learn(sample)

    def perform(self, job: CostJob) -> CostSample:
        pace = self._paces[job.case]
        if job.id not in self._waiting and pace.timing is not Timing.SERIAL:
            self._waiting = {sample.job: sample for sample in self._perform_block(job).values()}
        sample = self._waiting.pop(job.id, None) or turns.alone(self._sampler(job, Clock))
        sample.obstacle = pace.obstacle
        return sample

    def _perform_block(self, first: CostJob) -> Samples:
        """Return the block's samples, or none if they are to be taken one by one."""
        planned, pace = self._blocks[first.id], self._paces[first.case]
        jobs = {
            job.allocator: job
            for job in planned.jobs
            if job.id not in self._stored or job.allocator == BASELINE
        }
        case, number = self._plan.cases[first.case], first.spec.block
        rng = random.Random(f"{self._plan.seed}/{planned.id}")
        block = _Block(case, number, jobs, pace, self._sampler, rng)
        if pace.timing is None:
            if not self._settle(block):
                return block.alone
        else:
            routine = number % TRIAL_EVERY == 1
            if routine or case.details.server:
                block.run_alone()
            repeated = number == 2 and pace.is_surprised(figures.names(case)[0])
            if (routine or repeated) and not block.is_hopeless:
                block.run_trial()
        return block.run_timed(baseline_is_stored=jobs[BASELINE].id in self._stored)

    def _settle(self, block: _Block) -> bool:
        """Return whether the case will take turns. An obstacle is kept even if it is overruled."""
        case, pace = block.case, block.pace

        def ruled_out(obstacle: str, even_if_forced: bool = False) -> bool:
            final = bool(obstacle) and (even_if_forced or not self._forced)
            pace.obstacle = obstacle if final else pace.obstacle or obstacle
            return final

        if len(self._plan.labels) == 1 or pace.baseline_failed:
            return False  # there will be no ratio
        if ruled_out(obstacles.in_manifest(case), even_if_forced=True):
            return False
        if not self._forced and ruled_out(self._plainly_unsuited(block)):
            return False
        if ruled_out(self._screen(block)):
            return False
        block.run_alone()
        if block.is_hopeless:
            return False
        if case.details.server and ruled_out(obstacles.in_score(block.alone), even_if_forced=True):
            return False
        if not block.groups()[1]:
            return not ruled_out("leaves no room for a second copy of itself", even_if_forced=True)
        return not ruled_out(self._try(block))

    def _plainly_unsuited(self, block: _Block) -> str:
        if self._bench.emulated:
            return "is emulated"
        warm_up = block.pace.warm_up
        if obstacle := obstacles.in_length(warm_up.seconds if warm_up else None):
            return obstacle
        if len(block.pace.outputs) > 1:
            return "prints something else each time, so the effect of turns cannot be checked"
        return ""

    def _screen(self, block: _Block) -> str:
        if self._bench.memory_method != "traced":
            return "cannot be screened without ptrace"
        screened = turns.alone(self._sampler(block.jobs[BASELINE], Screen))
        return screened.obstacle or ("" if screened.ok else "failed while it was screened")

    def _try(self, block: _Block) -> str:
        """Noise alone can make one trial look hurried, so that takes two in a row."""
        for again in (False, True):
            if again:
                block.run_alone()
                if block.is_hopeless:
                    break
            trial = block.run_trial()
            if obstacle := obstacles.in_outcome(block.alone, trial, len(block.pace.outputs) > 1):
                return obstacle
            if block.case.details.server or not obstacles.is_hurried(block.alone, trial):
                return ""
        return obstacles.HURRIED
