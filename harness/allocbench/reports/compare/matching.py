"""The benchmarks that two runs have in common, and whether they measured them in the same way."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from allocbench.base.errors import UserError, suggest
from allocbench.measure.cost.analysis import CostAnalysis
from allocbench.model.cost import SCORE, CostRun, NamedFile
from allocbench.reports.compare import runs
from allocbench.reports.cost import doubts, tables
from allocbench.store import records

# The fields of a case that decide what it does, and their names for a user.
_WORK = {
    "steps": "command",
    "variables": "variables",
    "env": "environment",
    "files": "input files",
    "driver": "driver",
}


@dataclass(frozen=True)
class RunPair:
    old: CostAnalysis
    new: CostAnalysis
    keys: list[str]  # the cases of both
    labels: list[str]  # the allocators of both, less the baseline
    metrics: list[str]
    vanished: list[str]  # the cases and allocators that only the old run has
    warnings: list[str]


def match(
    old_run: CostRun, new_run: CostRun, labels: Collection[str], metrics: Collection[str]
) -> RunPair:
    """Pair two runs, or refuse if their ratios mean different things.

    With no `labels`, every allocator that both runs have is compared.
    """
    runs.check_usable(old_run, new_run)
    for run in (old_run, new_run):
        if run.emulated:
            raise UserError(f"{run.folder} was emulated, so it measures no cost; use a native run")
    old, new = CostAnalysis(old_run), CostAnalysis(new_run)
    keys = [key for key in new.cases if key in old.cases]
    unlike = [*_unlike_methods(old_run, new_run, metrics), *_unlike_cases(old, new, keys)]
    runs.refuse(old_run, new_run, unlike)
    known = {"time"} | {
        name
        for key in keys
        for name, metric in new.metrics[key].items()
        if metric.better and name in old.metrics[key]
    }
    for name in metrics:
        if name not in known:
            raise UserError(
                f"--metric: the runs share no ratio of '{name}'; {suggest(name, known)}"
            )
    chosen = runs.shared_labels(old_run, new_run, labels)
    vanished, warnings = runs.unshared(old_run, new_run, old.cases, new.cases, labels)
    warnings += _doubts(old, new, keys)
    return RunPair(old, new, keys, chosen, list(dict.fromkeys(metrics)), vanished, warnings)


def _unlike_methods(old: CostRun, new: CostRun, metrics: Collection[str]) -> Iterator[str]:
    yield from runs.unlike_machines(old, new)
    if "memory" in metrics:
        then, now = ({"memory method": run.provenance.memory_method} for run in (old, new))
        yield from runs.changed(then, now)


def _work(analysis: CostAnalysis, key: str) -> dict[str, str]:
    """Describe what a case does, without its folders: CI seldom checks out to one path twice."""
    case = records.encode(analysis.cases[key])
    work = {name: json.dumps(case[field], sort_keys=True) for field, name in _WORK.items()}
    work = {name: _without_folders(text, analysis) for name, text in work.items()}
    return work | {"score": json.dumps(case["metrics"].get(SCORE))}


def _without_folders(encoded: str, analysis: CostAnalysis) -> str:
    for folder in sorted(analysis.run.plan.needs, key=len, reverse=True):
        encoded = encoded.replace(json.dumps(folder)[1:-1], "")
    return encoded


def _edited(old: CostAnalysis, new: CostAnalysis, key: str) -> list[NamedFile]:
    """Return the files that a case named in both runs, but that held something else."""
    then, now = (
        {_without_folders(json.dumps(path), each): file for path, file in each.inputs[key].items()}
        for each in (old, new)
    )
    return [file for name, file in now.items() if then.get(name, file).sha256 != file.sha256]


def _unlike_cases(old: CostAnalysis, new: CostAnalysis, keys: list[str]) -> Iterator[str]:
    for key in keys:
        then, now = _work(old, key), _work(new, key)
        if fields := [name for name in then if then[name] != now[name]]:
            yield f"{key} has changed its {' and '.join(fields)}"
        if data := [file.path for file in _edited(old, new, key) if not file.program]:
            yield f"the input {', '.join(data)} of {key} has changed"

    def forms(analysis: CostAnalysis, benchmark: tuple[str, str]) -> dict[str, str]:
        cases = [c for c in analysis.cases.values() if (c.suite, c.benchmark) == benchmark]
        columns = {"size": "size", "threads": "thread count", "params": "choice of parameters"}
        return {
            f"{name} of {benchmark[1]}": ",".join(sorted({str(c.identity[column]) for c in cases}))
            or "none"
            for column, name in columns.items()
        }

    before, after = ({(c.suite, c.benchmark) for c in s.cases.values()} for s in (old, new))
    matched = {(new.cases[key].suite, new.cases[key].benchmark) for key in keys}
    for benchmark in sorted((before & after) - matched):
        yield from runs.changed(forms(old, benchmark), forms(new, benchmark))
    if not keys:
        yield "they have no benchmark in common" if before.isdisjoint(after) else "no case matches"


def _doubts(before: CostAnalysis, after: CostAnalysis, keys: list[str]) -> Iterator[str]:
    """Yield a warning for anything besides the allocator that may have moved a ratio."""
    old, new = before.run, after.run
    rebuilt = [file.path for key in keys for file in _edited(before, after, key) if file.program]
    yield from runs.other_changes(old, new, rebuilt)
    names = tables.row_names(after)
    for key in keys:
        yield from (f"In {new.folder}, {names[key]} {d.text}" for d in doubts.of_case(after, key))
    if retimed := [names[key] for key in keys if before.timing(key) is not after.timing(key)]:
        yield (
            f"Timed in turns in one run and serially in the other: {', '.join(retimed)}. The "
            "intervals allow for the bias of turns, and --timing gives both runs one method."
        )
    for run in (old, new):
        host = run.provenance.host
        if host.busy:
            yield f"{run.folder} began under a load of {host.load} on {host.cpus} CPUs."
