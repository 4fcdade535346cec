"""Takes the layout measures from the addresses that an allocator returns."""

import math
import random
import statistics

from allocbench.execute.launcher import Command
from allocbench.measure.protect import addresses
from allocbench.measure.trials.running import TrialRunner
from allocbench.model.protect import LayoutMeasure, LayoutSample, ProtectJob
from allocbench.model.samples import Failed, Status

_CHURNED, _MOST_GROWN, _GROWN_BYTES = 40_000, 20_000, 48 << 20
_FEWEST_GROWN = 200
MIXED_SIZES, _MIXED = (24, 56, 100, 200, 400, 800, 1500, 3000), 16_000
_PATIENCE = 12  # these runs are far longer than a trial

# The most that a trace can show. A measure that reaches its limit stands for that or more.
LIMITS = {LayoutMeasure.ENTROPY: 13.5, LayoutMeasure.REUSE_DELAY: _CHURNED // 2}

_Measures = dict[LayoutMeasure, float]


def _output(job: ProtectJob, runner: TrialRunner, process: int, *arguments: object) -> list[str]:
    seeds = runner.seeds(job.allocator, f"{job.id}/{process}")
    command = Command(
        [str(runner.bench.programs["addresses"]), *map(str, arguments)],
        overrides={variable: str(seed) for variable, seed in seeds.items()},
        timeout=runner.timeout * _PATIENCE,
    )
    with runner.bench.folder() as folder:
        result = runner.bench.run(command, job.allocator, folder)
        if failure := result.failure():
            raise Failed(failure.status, failure.detail)
        return result.stdout.read_text().splitlines()


def _of_one_size(job: ProtectJob, runner: TrialRunner, process: int, size: int) -> _Measures:
    churned = [int(line) for line in _output(job, runner, process, "churn", _CHURNED, size)]
    count = max(_FEWEST_GROWN, min(_MOST_GROWN, _GROWN_BYTES // size))
    *lines, last = _output(job, runner, process, "grow", count, size)
    grown = [int(line) for line in lines]
    pages, inaccessible = map(int, last.split()[1:])
    delays = addresses.reuse_delays(churned, size)
    # A short trace cannot show more bits than its length allows, so it counts only when it is
    # clearly below that.
    bits = [addresses.entropy(churned, size, reuses=True)]
    if 2 ** (growing := addresses.entropy(grown, size, reuses=False)) < count / 16:
        bits.append(growing)
    measured = {
        LayoutMeasure.ENTROPY: min(bits),
        LayoutMeasure.REUSE_DELAY: statistics.median(delays),
        LayoutMeasure.IMMEDIATE_REUSE: delays.count(1) / len(delays),
        LayoutMeasure.ADJACENCY: addresses.adjacency(grown, size),
    }
    if pages:
        measured[LayoutMeasure.GUARD_DENSITY] = inaccessible / pages
    return {name: min(value, LIMITS.get(name, math.inf)) for name, value in measured.items()}


def _of_mixed_sizes(job: ProtectJob, runner: TrialRunner, process: int) -> _Measures:
    # In a fixed rotation, a simple allocator's addresses would show the rotation's period.
    sizes = random.Random(process).choices(MIXED_SIZES, k=_MIXED)
    trace = [int(line) for line in _output(job, runner, process, "mixed", _MIXED, *sizes)]
    return {
        LayoutMeasure.SIZE_FROM_NEIGHBOURS: addresses.size_from_neighbours(trace, sizes),
        LayoutMeasure.SIZE_FROM_ALIGNMENT: addresses.size_from_alignment(trace, sizes),
    }


def measure(job: ProtectJob, runner: TrialRunner) -> LayoutSample:
    size = job.spec.size
    try:
        processes = [
            _of_one_size(job, runner, n, size) if size else _of_mixed_sizes(job, runner, n)
            for n in range(job.spec.trials)
        ]
    except Failed as failed:
        return LayoutSample(*job.identity, failed.status, failed.detail)
    values = {name: [p[name] for p in processes if name in p] for name in LayoutMeasure}
    found = {name: each for name, each in values.items() if each}
    metrics = {name: statistics.fmean(each) for name, each in found.items()}
    return LayoutSample(*job.identity, Status.OK, metrics=metrics, per_process=found)
