"""From the arguments that every figure takes to the runs that it shows."""

import fnmatch
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from allocbench import results, store
from allocbench.allocators.catalogue import BASELINE
from allocbench.base.errors import UserError, unknown
from allocbench.kinds.run import points, tables
from allocbench.kinds.run.summary import Summary
from allocbench.plan import Block, Sample
from allocbench.render.figures import COLUMN, PAGE, Published
from allocbench.store.reading import HEADER
from allocbench.suites.model import Case

Results = str | PathLike[str] | Iterable[str | PathLike[str]]
Names = str | Iterable[str] | None
Width = str | float | None

_WIDTHS = {"column": COLUMN, "page": PAGE}
_NARROWEST, _WIDEST = 2, 30


class NoData(UserError):
    """The results are sound, and hold nothing for this figure."""


def listed(names: Names) -> list[str]:
    return list(dict.fromkeys([names] if isinstance(names, str) else names or ()))


def inches(width: Width) -> float | None:
    if width is None:
        return None
    try:
        value = float(_WIDTHS.get(str(width), width))
    except ValueError:
        value = math.nan
    if not _NARROWEST <= value <= _WIDEST:
        raise UserError(
            f"a width is column, page, or {_NARROWEST} to {_WIDEST} inches, not '{width}'"
        )
    return value


def read(folders: Results) -> list[store.Run]:
    """A folder that holds result folders stands for them."""
    found = []
    for folder in map(Path, [folders] if isinstance(folders, str | PathLike) else folders):
        inside = [] if (folder / HEADER).exists() else sorted(folder.glob(f"*/{HEADER}"))
        found += [header.parent for header in inside] or [folder]
    return results.read_runs(found)


def _aliases(run: store.Run) -> dict[str, set[str]]:
    """The names by which each case can be picked."""
    if run.plan.kind in ("run", "profile"):
        cases = {key: Case.from_json(case) for key, case in run.plan.cases.items()}
        shown = tables.case_names(cases)
        return {
            key: {c.benchmark, c.suite, f"{c.suite}/{c.benchmark}", shown[key]}
            for key, c in cases.items()
        }
    if run.plan.kind == "protect":
        return {
            key: {key, key.removeprefix("game_"), case["group"], case["group"].replace(" ", "-")}
            for key, case in run.plan.cases.items()
        }
    return {key: {key} for key in run.plan.cases}


def _matches(pattern: str, names: Collection[str]) -> bool:
    return pattern in names or bool(fnmatch.filter(names, pattern))


def _narrowed(run: store.Run, benchmarks: list[str], labels: list[str]) -> store.Run:
    """The run as if only these had been planned, in this order, so that means cover only them."""
    plan, aliases = run.plan, _aliases(run)
    keys = [k for pattern in benchmarks or ["*"] for k in aliases if _matches(pattern, aliases[k])]
    cases = {key: plan.cases[key] for key in keys}
    by_label = {allocator.label: allocator for allocator in plan.allocators}
    kept = {label: by_label[label] for label in labels or by_label if label in by_label}
    case_rank = {key: rank for rank, key in enumerate(cases)}
    label_rank = {label: rank for rank, label in enumerate(kept)}
    jobs = [job for job in plan.jobs.values() if job.case in cases and job.allocator in kept]
    jobs.sort(key=lambda job: (case_rank[job.case], label_rank[job.allocator]))
    plan = replace(plan, cases=cases, allocators=list(kept.values()), blocks=[Block("", jobs)])
    return replace(run, plan=plan, samples=[s for s in run.samples if s["job"] in plan.jobs])


@dataclass(frozen=True)
class Selection:
    """Runs, and the benchmarks and allocators to show of them. Empty lists stand for all."""

    runs: Sequence[store.Run]
    benchmarks: list[str]
    allocators: list[str]
    width: float | None
    baseline: str = BASELINE

    def check(self) -> None:
        labels = {allocator.label for run in self.runs for allocator in run.plan.allocators}
        for label in (*self.allocators, self.baseline):
            if label not in labels:
                raise unknown("allocator", label, labels)
        names = {name for run in self.runs for each in _aliases(run).values() for name in each}
        for pattern in self.benchmarks:
            if not _matches(pattern, names):
                raise unknown("benchmark", pattern, names)

    def narrowed(self) -> list[store.Run]:
        """Those that have any of what is selected. Costs need their baselines too."""
        found = []
        for run in self.runs:
            labels = self.allocators
            if labels and run.plan.kind == "run":
                labels = [BASELINE, self.baseline, *labels]
            run = _narrowed(run, self.benchmarks, labels)
            present = {allocator.label for allocator in run.plan.allocators}
            wanted = set(self.allocators) - {BASELINE, self.baseline} or present
            if run.plan.cases and wanted & present:
                found.append(run)
        return found

    def costs(
        self, published: Iterable[Published] = (), most_panels: int | None = None
    ) -> list[points.Points]:
        view = points.View(self.width, self.allocators, self.baseline, [*published], most_panels)
        runs = [r for r in self.narrowed() if self.baseline in (a.label for a in r.plan.allocators)]
        return points.of([Summary(run) for run in runs], view)

    def labels(self, samples: Iterable[Sample]) -> list[str]:
        present = dict.fromkeys(sample["allocator"] for sample in samples)
        return [label for label in self.allocators or present if label in present]


def select(
    kind: str,
    folders: Results,
    benchmarks: Names,
    allocators: Names,
    width: Width,
    baseline: str = BASELINE,
) -> Selection:
    command = "cve replay" if kind == "cve" else kind
    runs = [run for run in read(folders) if run.plan.kind == kind]
    if not runs:
        raise NoData(f"none of these folders is from `allocbench {command}`; add one")
    if kind == "run" and all(run.emulated for run in runs):
        raise NoData("these runs were emulated, so they are no measure of cost")
    selection = Selection(runs, listed(benchmarks), listed(allocators), inches(width), baseline)
    selection.check()
    return selection


def check_metrics(runs: Sequence[points.Points], metrics: Iterable[str]) -> None:
    known = {name for run in runs for each in run.summary.metrics.values() for name in each}
    for metric in metrics:
        if known and metric not in known:
            raise NoData(str(unknown("metric", metric, known)))


def pooled(batches: Sequence[tuple[store.Run, list[Sample]]]) -> list[Sample]:
    """Batches of trials from several runs. Of two alike, the one with more trials stands."""
    runs = [run for run, samples in batches if samples]
    if len({run.plan.arch for run in runs}) > 1:
        raise UserError("these folders are from different architectures; draw each by itself")
    meanings: dict[str, object] = {}
    found: dict[tuple[object, ...], Sample] = {}
    for run, samples in batches:
        for each in run.plan.allocators if samples else ():
            meaning = (each.name, each.options, each.env)
            if meanings.setdefault(each.label, meaning) != meaning:
                raise UserError(
                    f"'{each.label}' has other settings in {run.folder}; draw that folder by itself"
                )
        for sample in samples:
            key = tuple(map(sample.get, ("case", "variant", "size", "spray", "allocator")))
            if sample["metrics"]["trials"] > found.setdefault(key, sample)["metrics"]["trials"]:
                found[key] = sample
    return list(found.values())
