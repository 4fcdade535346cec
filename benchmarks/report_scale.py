"""Times `allocbench report` on a very large folder, in every format.

    python benchmarks/report_scale.py [--samples 100000] [--format html]...

The folder is synthetic, and is deleted afterwards. Its samples have every key of real ones, and
each memory sample has the longest timeline. Exits with 1 if a format misses a target.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from multiprocessing import Process
from pathlib import Path

import click

from allocbench import store
from allocbench.base import host
from allocbench.measure.cost.plan import DEFAULT_MEMORY_REPEAT, schedule
from allocbench.model.allocators import Allocator
from allocbench.model.cost import (
    BenchmarkCase,
    CostJob,
    CostSample,
    CostSettings,
    Pass,
    Served,
    Step,
)
from allocbench.model.plan import Kind, Plan
from allocbench.model.provenance import Provenance
from allocbench.model.samples import Status
from allocbench.render import formats

MOST_SECONDS, MOST_MIB = 10, 1024
_LABELS = ["glibc", *(f"allocator{number}" for number in range(1, 8))]
_TIMELINE_POINTS = 128


def _sample(job: CostJob, rng: random.Random) -> CostSample:
    cost = rng.lognormvariate(_LABELS.index(job.allocator) / 20, 0.03)
    library = f"lib{job.allocator}.so"
    sample = CostSample(*job.identity, Status.OK, pass_=job.spec.pass_, block=job.spec.block)
    sample.output, sample.exit_status, sample.signal = "f05d4b7fe81f3e8c", 0, None
    sample.served = [Served("work", library, library, "")]
    sample.started, sample.elapsed = round(time.time(), 3), round(cost, 4)
    if job.spec.pass_ is Pass.TIME:
        sample.metrics = {"time": cost, "cpu": cost * 0.9, "max_rss": cost * 50}
    elif job.spec.pass_ is Pass.MEMORY:
        shares = (point / _TIMELINE_POINTS for point in range(1, _TIMELINE_POINTS + 1))
        sample.timeline = [
            (round(cost * share, 4), round(cost * 50 * share, 2)) for share in shares
        ]
        sample.metrics, sample.watched_max_rss = {"memory": cost * 50}, cost * 50
    return sample


def write_folder(folder: Path, samples: int, benchmarks: int, memory_repeat: int) -> None:
    rng = random.Random(0)
    cases = [
        BenchmarkCase("large", f"work{number}", [Step(["work"])]) for number in range(benchmarks)
    ]
    blocks = -(-samples // (benchmarks * len(_LABELS)))
    rounds = {Pass.MEMORY: memory_repeat, Pass.TIME: max(blocks - memory_repeat, 1)}
    plan = Plan(
        kind=Kind.RUN,
        arch=host.arch(),
        seed=0,
        allocators=[Allocator(a, a, "system" if a == "glibc" else "original") for a in _LABELS],
        cases={case.key: case for case in cases},
        blocks=schedule([case.key for case in cases], _LABELS, rounds, rng),
        settings=CostSettings(rounds),
    )
    provenance = Provenance(
        host=host.describe(), emulated=False, memory_method="traced", libraries={}, programs={}
    )
    store.create(folder, plan, provenance)
    with store.Writer(folder) as writer:
        for job in plan.jobs.values():
            writer.append(_sample(job, rng))
    print(f"{len(plan.jobs):,} samples of {benchmarks} benchmarks and {len(_LABELS)} allocators")


def _measure(folder: Path, name: str) -> bool:
    command = [sys.executable, "-m", "allocbench", "report", str(folder), "--format", name]
    start = time.monotonic()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds, mib = time.monotonic() - start, usage.ru_maxrss / 1024
    met = status == 0 and seconds < MOST_SECONDS and mib < MOST_MIB
    outcome = "failed" if status else "met" if met else "missed"
    cpu = usage.ru_utime + usage.ru_stime
    print(f"{name:6} {seconds:6.1f} s {cpu:6.1f} s of CPU {mib:6.0f} MiB  {outcome}", flush=True)
    return met


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--samples", type=click.IntRange(min=1), default=100_000)
@click.option("--benchmarks", type=click.IntRange(min=1), default=25)
@click.option("--memory-repeat", type=click.IntRange(min=1), default=DEFAULT_MEMORY_REPEAT)
@click.option("--format", "names", type=click.Choice(formats.names()), multiple=True)
def main(samples: int, benchmarks: int, memory_repeat: int, names: tuple[str, ...]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        # In a process of its own, since a child's max_rss starts at its parent's size.
        writing = Process(
            target=write_folder, args=(Path(folder), samples, benchmarks, memory_repeat)
        )
        writing.start()
        writing.join()
        met = [_measure(Path(folder), name) for name in names or formats.names()]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
