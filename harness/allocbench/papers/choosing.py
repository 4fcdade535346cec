"""Which workload each experiment gets on this machine, and which experiments then share a run."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from allocbench.allocators import specs
from allocbench.base import host, paths, target
from allocbench.base.errors import UserError
from allocbench.measure.cost.suites import manifest, selecting
from allocbench.measure.protect.juliet import tree as juliet
from allocbench.measure.trials import memcheck
from allocbench.model.allocators import BASELINE
from allocbench.model.protect import Part
from allocbench.papers import workloads
from allocbench.papers.model import PROFILE, RUN, Experiment, Scale, Workload, label

_TREES = ("parsec", "spec2017", "spec2006", "mimalloc-bench")  # SPEC 2017 has 2006's marker too


@dataclass(frozen=True)
class Machine:
    """The trees and allocators that the user has given to `reproduce`."""

    trees: Mapping[str, str] = field(default_factory=dict)  # folders, by suite
    config: str | None = None  # SPEC's
    allocators: Sequence[str] = ()
    generate_inputs: bool = False  # for PARSEC


@dataclass
class Task:
    """A command line that lacks only its size and its share of the budget."""

    name: str
    experiment: Experiment
    workload: Workload  # with only the scales and thread counts that work here
    tree_flags: list[str]
    allocators: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what it lacks, whichever paper it serves
    swaps: list[str] = field(default_factory=list)  # what it stands in for, and why
    leading: bool = False  # it is the first experiment that was asked for

    @property
    def timed(self) -> bool:
        return self.experiment.verb in (RUN, PROFILE)

    def pass_seconds(self, scale: Scale, watched: bool = False) -> float:
        labels = map(label, (BASELINE, *self.allocators))
        return sum(workloads.seconds(scale, each, watched) for each in labels)


def trees(folders: Iterable[Path]) -> dict[str, str]:
    """Tell the suite of each folder by what it holds. The suites' variables name trees too."""
    suites = {name: manifest.find(name) for name in _TREES}

    def suite_of(folder: Path | None, names: Iterable[str]) -> dict[str, str]:
        for name in names:
            try:
                return {name: str(suites[name].find_tree(folder))}
            except UserError:
                continue
        return {}

    found: dict[str, str] = {}
    for names in (_TREES[:1], _TREES[1:3], _TREES[3:]):
        found |= suite_of(None, names)
    for folder in folders:
        if juliet.is_tree(folder):
            found[str(Part.JULIET)] = str(paths.expand(folder).resolve())
            continue
        if not (one := suite_of(folder, _TREES)):
            kinds = ", ".join((*_TREES, Part.JULIET))
            why = f"is none of {kinds}" if folder.is_dir() else "is not a folder"
            raise UserError(f"--suite-dir {folder} {why}; give the top of a tree that you built")
        found |= one
    return found


def _threads(wanted: tuple[int, ...]) -> tuple[int, ...]:
    # PARSEC's programs want powers of two, and a sweep needs two points.
    most = max(1 << (target.cpus().bit_length() - 1), min(len(wanted), 2))
    return tuple(dict.fromkeys(min(count, most) for count in wanted))


def _juliet_task(experiment: Experiment, wanted: Workload, machine: Machine) -> Task:
    if not (tree := machine.trees.get(Part.JULIET)):
        raise UserError("no Juliet tree was given")
    if not target.which("valgrind"):
        raise UserError(memcheck.MISSING)
    built = Counter(case.group for case in juliet.find(Path(tree), host.arch())[0].values())
    if missing := [cwe for cwe in wanted.benchmarks if cwe not in built]:
        raise UserError(f"{tree} has no built case of {' or '.join(missing)}")
    share = sum(built[cwe] for cwe in wanted.benchmarks) / target.cpus()
    scales = tuple(replace(scale, seconds=scale.seconds * share) for scale in wanted.scales)
    workload = replace(wanted, scales=scales)
    return Task(experiment.folder(workload), experiment, workload, ["--suite-dir", tree])


def _task(experiment: Experiment, wanted: Workload, machine: Machine) -> Task:
    """Make an experiment's task, or raise UserError if none of the workload can run here."""
    if experiment.verbatim:  # its allocators are for the machine that runs it to judge
        allocators = list(experiment.allocators)
        return Task(wanted.name, experiment, wanted, [], allocators, list(experiment.notes))
    if wanted.juliet:
        return _juliet_task(experiment, wanted, machine)
    workload = replace(wanted, threads=_threads(wanted.threads))
    task = Task(experiment.folder(workload), experiment, workload, [])
    if not workload.suites:
        return task
    if workload.threads != wanted.threads:
        counts = (",".join(map(str, each.threads)) for each in (workload, wanted))
        task.notes.append("--threads {} in place of {}, for lack of CPUs".format(*counts))
    suite, tree, config = workload.suites[0], None, None
    generated = machine.generate_inputs and suite == "parsec"
    if suite in _TREES:
        if suite not in machine.trees:
            raise UserError(f"no {workload.title} tree was given")
        tree = Path(machine.trees[suite])
        config = machine.config if suite.startswith("spec") else None
        task.tree_flags = ["--suite-dir", str(tree)]
        task.tree_flags += ["--suite-config", config] if config else []
        task.tree_flags += ["--generate-inputs"] * generated

    counted, notes, error = {}, {}, UserError()
    for scale in workload.scales:
        options = selecting.WorkloadOptions(
            suites=workload.suites,
            suite_dir=tree,
            suite_config=config,
            benchmarks=workload.benchmarks,
            size=scale.size or None,
            generate_inputs=generated,
            threads=list(workload.threads) or None,
        )
        try:
            selection = selecting.select(options, host.arch())
        except UserError as refusal:
            error = refusal
            continue
        counted[scale.size] = len(selection.cases)
        notes[scale.size] = [note for note in selection.notes if note.startswith("Skipped")]
    if not counted:
        raise error
    # A tree may lack the inputs of some sizes. Those that would lose benchmarks are not offered.
    scales = [s for s in workload.scales if counted.get(s.size) == max(counted.values())]
    task.workload = replace(workload, scales=tuple(scales))
    task.notes += [note.rstrip(".") for note in notes[scales[0].size]]
    return task


def _add_allocators(task: Task, texts: Iterable[str]) -> None:
    for text in texts:
        try:
            specs.parse(text.format_map(task.workload.scales[0].variables))
        except UserError as error:
            task.notes.append(f"Without {label(text)} ({error})")
        else:
            task.allocators.append(text)


def choose(
    experiments: Iterable[Experiment], machine: Machine
) -> tuple[list[Task], dict[str, str]]:
    """Return the tasks in the experiments' order, and why each of the others cannot be run."""
    tasks: dict[str, Task] = {}
    impossible = {}
    for experiment in experiments:
        reasons = []
        for workload in experiment.workloads:
            name = experiment.folder(workload)
            try:
                task = tasks[name] = tasks.get(name) or _task(experiment, workload, machine)
            except UserError as error:
                reasons.append(str(error).rstrip("."))
                continue
            if swap := experiment.substitution(workload):
                because = f": {'; '.join(reasons)}" if reasons else ""
                task.swaps.append(f"{swap[0].upper()}{swap[1:]}{because}")
            if experiment.verbatim:
                break
            _add_allocators(task, experiment.allocators)
            if experiment.open:
                task.allocators += [
                    a.replace("{", "{{").replace("}", "}}") for a in machine.allocators
                ]
            break
        else:
            impossible[name] = "; ".join(reasons)
    for index, task in enumerate(tasks.values()):
        task.leading = index == 0
        task.allocators = list(dict.fromkeys(task.allocators))
        task.notes, task.swaps = list(dict.fromkeys(task.notes)), list(dict.fromkeys(task.swaps))
    return list(tasks.values()), impossible
