"""Progress on stderr: a bar on a terminal, and an occasional line in a log."""

import math
import time
from collections import Counter, defaultdict
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Column

from allocbench.base import host
from allocbench.model.cost import CostSettings
from allocbench.model.plan import AnyPlan, Job
from allocbench.model.samples import Sample
from allocbench.render.text import printable

_LOG_EVERY_SECONDS = 10
_ESTIMATE_EVERY_SECONDS = 0.5
_MOST_FAILURES_SHOWN = 20


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h {minutes:02}m"
    return f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"


class Forecast:
    """Estimates the time that is left.

    Jobs differ a hundredfold, so each is predicted from finished jobs of the same case and
    allocator, or else of the same case, or else from all finished jobs.
    """

    def __init__(self, plan: AnyPlan) -> None:
        self._left = Counter((job.case, job.allocator) for job in plan.jobs.values())
        self._workers = host.cpus() if plan.parallel else 1
        self._seconds: dict[tuple[str, ...], float] = defaultdict(float)
        budget = plan.settings.budget if isinstance(plan.settings, CostSettings) else None
        self._budget = budget or math.inf
        self._count: Counter[tuple[str, ...]] = Counter()

    def record(self, sample: Sample) -> None:
        key = (sample.case, sample.allocator)
        self._left[key] -= 1
        for kin in (key, key[:1], ()):
            self._seconds[kin] += sample.elapsed
            self._count[kin] += 1

    def seconds_left(self) -> float | None:
        if not self._count:
            return None
        total = 0.0
        for key, left in self._left.items():
            kin = next(kin for kin in (key, key[:1], ()) if kin in self._count)
            total += left * self._seconds[kin] / self._count[kin]
        return min(total / self._workers, max(0, self._budget - self._seconds[()]))


class Display:
    def __init__(self, plan: AnyPlan, earlier: list[Sample]) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._total, self._done = len(plan.jobs), len(earlier)
        self._forecast = Forecast(plan)
        for sample in earlier:
            self._forecast.record(sample)
        self._failures: set[tuple[str, str]] = set()
        self._logged_at, self._estimated_at, self._left = time.monotonic(), 0.0, ""
        # Redrawn rarely: the drawing shares the machine with the measurement.
        self._bar = Progress(
            BarColumn(20),
            MofNCompleteColumn(),
            TextColumn("{task.fields[left]}"),
            TextColumn(
                "{task.description}",
                "dim",
                markup=False,
                table_column=Column(no_wrap=True, ratio=1),
            ),
            console=self._console,
            refresh_per_second=1,
            transient=True,
            expand=True,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("", total=self._total, completed=self._done, left="")

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def say(self, line: str) -> None:
        self._console.print(printable(line), soft_wrap=True)

    def building(self, what: str) -> None:
        self._bar.update(self._task, description=f"building {printable(what)}")

    def started(self, job: Job[Any]) -> None:
        self._bar.update(self._task, description=printable(job.id))

    def finished(self, sample: Sample) -> None:
        self._done += 1
        self._forecast.record(sample)
        cell = (sample.case, sample.allocator)
        news = not sample.ok and cell not in self._failures
        if news and len(self._failures) < _MOST_FAILURES_SHOWN:
            self._failures.add(cell)
            self.say(f"{cell[1]} on {cell[0]}: {sample.detail or sample.status}")
        now = time.monotonic()
        if now - self._estimated_at >= _ESTIMATE_EVERY_SECONDS:
            self._estimated_at = now
            self._left = f"about {duration(self._forecast.seconds_left() or 0)} left"
        self._bar.update(self._task, completed=self._done, left=self._left)
        if self._bar.disable and now - self._logged_at >= _LOG_EVERY_SECONDS:
            self._logged_at = now
            self.say(f"{self._done}/{self._total} jobs, {self._left}")
