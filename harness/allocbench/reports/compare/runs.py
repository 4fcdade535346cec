"""What two runs of any kind must share to be compared, and what else may differ between them."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from allocbench.base.errors import UserError, suggest
from allocbench.measure.names import candidates
from allocbench.model.allocators import BASELINE
from allocbench.model.plan import Kind
from allocbench.model.runs import AnyRun

_COMMANDS = {
    Kind.RUN: "run",
    Kind.PROTECT: "protect",
    Kind.CVE: "cve replay",
    Kind.CHECK: "check",
}
_SURROUNDINGS = {
    "cpu": "CPU",
    "cpus": "number of CPUs",
    "kernel": "kernel",
    "libc": "C library",
    "huge_pages": "huge-page mode",
}


def check_usable(old: AnyRun, new: AnyRun) -> None:
    command = _COMMANDS.get(old.plan.kind)
    if not command or new.plan.kind is not old.plan.kind:
        raise UserError(
            f"{old.folder} holds results of the kind '{old.plan.kind}' and {new.folder} of the "
            f"kind '{new.plan.kind}'; compare takes two folders from the same one of these "
            f"commands: {', '.join(_COMMANDS.values())}"
        )
    for run in (old, new):
        # The jobs that are missing might be the ones that fail.
        if run.missing:
            raise UserError(
                f"{run.folder} is incomplete: {run.missing} of {len(run.plan.jobs)} jobs have not "
                f"run; finish them with `allocbench {command} --resume {run.folder}`"
            )


def changed(old: Mapping[str, object], new: Mapping[str, object]) -> Iterator[str]:
    return (
        f"the {name} was {old[name]} and is {new[name]}" for name in old if old[name] != new[name]
    )


def unlike_machines(old: AnyRun, new: AnyRun) -> Iterator[str]:
    then, now = (
        {"architecture": run.plan.arch, "page size": run.provenance.host.page_size}
        for run in (old, new)
    )
    return changed(then, now)


def refuse(old: AnyRun, new: AnyRun, reasons: Sequence[str]) -> None:
    if reasons:
        more = f"; and {len(reasons) - 4} more" if len(reasons) > 4 else ""
        raise UserError(
            f"cannot compare {old.folder} with {new.folder}: {'; '.join(reasons[:4])}"
            f"{more}. Measure both in the same way"
        )


def _labels(run: AnyRun) -> list[str]:
    return [allocator.label for allocator in candidates(run) if allocator.label != BASELINE]


def shared_labels(old: AnyRun, new: AnyRun, wanted: Collection[str]) -> list[str]:
    """Return the allocators of both runs other than the baseline, or those that are wanted."""
    then, now = _labels(old), _labels(new)
    common = [label for label in now if label in then]
    if not common:
        raise UserError(
            f"no allocator beside {BASELINE} is in both runs: {old.folder} has "
            f"{', '.join(then) or 'none'} and {new.folder} has {', '.join(now) or 'none'}; "
            "give it the same label in each, as in -a mine=/path/to/lib.so"
        )
    for label in wanted:
        if label not in common:
            raise UserError(
                f"-a: the runs have no results of '{label}' in common; {suggest(label, common)}"
            )
    return [label for label in common if label in (wanted or common)]


def unshared(
    old: AnyRun, new: AnyRun, then: Collection[str], now: Collection[str], wanted: Collection[str]
) -> tuple[list[str], list[str]]:
    """Return the cases and allocators that only the old run has, and warnings about both runs."""
    before, after = (
        [*cases, *([] if wanted else _labels(run))] for run, cases in ((old, then), (new, now))
    )
    vanished = [name for name in before if name not in after]
    added = [name for name in after if name not in before]
    return vanished, [
        f"Not compared, as only {run.folder} has them: {', '.join(alone)}."
        for run, alone in ((old, vanished), (new, added))
        if alone
    ]


def other_changes(old: AnyRun, new: AnyRun, rebuilt: Sequence[str] = ()) -> Iterator[str]:
    """Yield a warning if anything besides the allocator may have moved a figure."""

    def surroundings(run: AnyRun) -> dict[str, object]:
        found = {name: getattr(run.provenance.host, key) for key, name in _SURROUNDINGS.items()}
        found["compiler"] = run.provenance.compiler
        found["executor"] = run.provenance.placement.executor
        return found | {"version of allocbench": run.provenance.allocbench}

    changes = list(changed(surroundings(old), surroundings(new)))
    then, now = old.provenance.programs, new.provenance.programs
    if programs := [*(name for name in now if then.get(name, now[name]) != now[name]), *rebuilt]:
        changes.append(f"these programs differ: {', '.join(dict.fromkeys(programs))}")
    if changes:
        yield f"The intervals do not allow for what else has changed: {'; '.join(changes)}."


def allocator_changes(old: AnyRun, new: AnyRun, labels: Sequence[str]) -> Iterator[str]:
    for label in labels:
        first, second = (
            next(a for a in run.plan.allocators if a.label == label) for run in (old, new)
        )
        then, now = first.env | first.options, second.env | second.options
        if settings := [
            f"{name} from {then.get(name, 'unset')} to {now.get(name, 'unset')}"
            for name in then | now
            if then.get(name) != now.get(name)
        ]:
            yield f"The settings of {label} have changed: {', '.join(settings)}."
            continue
        hashes = {run.provenance.build_of(label) for run in (old, new)}
        if len(hashes) == 1 and "" not in hashes:
            yield f"{label} is the same library, with the same settings, in both runs."
