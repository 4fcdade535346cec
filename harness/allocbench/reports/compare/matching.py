"""What two runs have in common, and whether they measured it in the same way."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from allocbench.base.errors import UserError, suggest
from allocbench.measure.cost.analysis import CostAnalysis
from allocbench.measure.names import candidates
from allocbench.model.allocators import BASELINE
from allocbench.model.cost import SCORE, CostRun, NamedFile
from allocbench.model.plan import Kind
from allocbench.store import records

# The fields of a case that decide what it does, and their names for a user.
_WORK = {
    "steps": "command",
    "variables": "variables",
    "env": "environment",
    "files": "input files",
    "driver": "driver",
}
_SURROUNDINGS = {
    "cpu": "CPU",
    "cpus": "number of CPUs",
    "kernel": "kernel",
    "libc": "C library",
    "huge_pages": "huge-page mode",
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
    for run in (old_run, new_run):
        _check_usable(run)
    old, new = CostAnalysis(old_run), CostAnalysis(new_run)
    keys = [key for key in new.cases if key in old.cases]
    if unlike := [*_unlike_methods(old_run, new_run, metrics), *_unlike_cases(old, new, keys)]:
        more = f"; and {len(unlike) - 4} more" if len(unlike) > 4 else ""
        raise UserError(
            f"cannot compare {old_run.folder} with {new_run.folder}: {'; '.join(unlike[:4])}"
            f"{more}. Measure both in the same way"
        )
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
    chosen = _labels(old, new, labels)
    vanished, added = (
        _only_in(one, other, bool(labels)) for one, other in ((old, new), (new, old))
    )
    warnings = [
        f"Not compared, as only {run.folder} has them: {', '.join(alone)}."
        for run, alone in ((old_run, vanished), (new_run, added))
        if alone
    ]
    warnings += _doubts(old, new, keys)
    return RunPair(old, new, keys, chosen, list(dict.fromkeys(metrics)), vanished, warnings)


def _check_usable(run: CostRun) -> None:
    if run.plan.kind is not Kind.RUN:
        raise UserError(
            f"{run.folder} holds results of the kind '{run.plan.kind}'; "
            "compare takes two folders that `allocbench run` wrote"
        )
    if run.emulated:
        raise UserError(f"{run.folder} was emulated, so it measures no cost; use a native run")
    # The jobs that are missing might be the ones that fail.
    if run.missing:
        raise UserError(
            f"{run.folder} is incomplete: {run.missing} of {len(run.plan.jobs)} jobs have not run; "
            f"finish them with `allocbench run --resume {run.folder}`"
        )


def _changed(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    return (
        f"the {name} was {old[name]} and is {new[name]}" for name in old if old[name] != new[name]
    )


def _unlike_methods(old: CostRun, new: CostRun, metrics: Collection[str]) -> Iterator[str]:
    def methods(run: CostRun) -> dict[str, Any]:
        found = {
            "architecture": run.plan.arch,
            "page size": run.provenance.host.page_size,
        }
        if "memory" in metrics:
            found["memory method"] = run.provenance.memory_method
        return found

    return _changed(methods(old), methods(new))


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
        yield from _changed(forms(old, benchmark), forms(new, benchmark))
    if not keys:
        yield "they have no benchmark in common" if before.isdisjoint(after) else "no case matches"


def _allocators(analysis: CostAnalysis) -> list[str]:
    return [allocator.label for allocator in candidates(analysis.run)[1:]]


def _labels(old: CostAnalysis, new: CostAnalysis, wanted: Collection[str]) -> list[str]:
    then, now = _allocators(old), _allocators(new)
    common = [label for label in now if label in then]
    if not common:
        raise UserError(
            f"no allocator beside {BASELINE} is in both runs: {old.run.folder} has "
            f"{', '.join(then) or 'none'} and {new.run.folder} has {', '.join(now) or 'none'}; "
            "give it the same label in each, as in -a mine=/path/to/lib.so"
        )
    for label in wanted:
        if label not in common:
            raise UserError(
                f"-a: the runs have no ratios of '{label}' in common; {suggest(label, common)}"
            )
    return [label for label in common if label in (wanted or common)]


def _only_in(one: CostAnalysis, other: CostAnalysis, labels_chosen: bool) -> list[str]:
    alone = [key for key in one.cases if key not in other.cases]
    return alone + [a for a in _allocators(one) if a not in other.labels and not labels_chosen]


def _doubts(before: CostAnalysis, after: CostAnalysis, keys: list[str]) -> Iterator[str]:
    """Yield a warning for anything besides the allocator that may have moved a ratio."""
    old, new = before.run, after.run

    def surroundings(run: CostRun) -> dict[str, Any]:
        found = {name: getattr(run.provenance.host, key) for key, name in _SURROUNDINGS.items()}
        found["compiler"] = run.provenance.compiler
        found["executor"] = run.provenance.placement.executor
        return found | {"version of allocbench": run.provenance.allocbench}

    changes = list(_changed(surroundings(old), surroundings(new)))
    then, now = old.provenance.programs, new.provenance.programs
    rebuilt = [name for name in now if then.get(name, now[name]) != now[name]]
    rebuilt += [file.path for key in keys for file in _edited(before, after, key) if file.program]
    if rebuilt:
        changes.append(f"these programs differ: {', '.join(dict.fromkeys(rebuilt))}")
    if changes:
        yield f"The intervals do not allow for what else has changed: {'; '.join(changes)}."
    for run in (old, new):
        host = run.provenance.host
        if host.busy:
            yield f"{run.folder} began under a load of {host.load} on {host.cpus} CPUs."
