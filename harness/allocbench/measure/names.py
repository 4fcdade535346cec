"""Decides which allocators of different result folders are the same, and what to call them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from allocbench.model.allocators import BASELINE, Allocator
from allocbench.model.cost import CONTROL, CostSettings
from allocbench.model.protect import MODEL_LABEL
from allocbench.model.runs import AnyRun

_Settings = frozenset[tuple[str, str]]
_Entry = tuple[AnyRun, Allocator]


def candidates(run: AnyRun) -> list[Allocator]:
    """Return a run's allocators without the control or the model, which only aid the measuring."""
    controlled = isinstance(run.plan.settings, CostSettings) and run.plan.settings.control
    aid = CONTROL if controlled else MODEL_LABEL
    return [allocator for allocator in run.plan.allocators if allocator.label != aid]


def _build(run: AnyRun, allocator: Allocator) -> str:
    return run.provenance.build_of(allocator.label)[:8]


def _settings(run: AnyRun, allocator: Allocator) -> _Settings:
    found = allocator.options | allocator.variables
    found |= {"allocator": allocator.name, "version": allocator.version}
    if allocator.origin == "foreign":  # its hash is all that identifies it
        found["build"] = _build(run, allocator)
    return frozenset(found.items())


class AllocatorNames:
    """Gives each allocator a name that is unique across several runs.

    The name is its label. Where one label stands for different settings or builds, the differences
    follow in brackets, as in `s2malloc [nearby=4]`.
    """

    def __init__(self, runs: Sequence[AnyRun]) -> None:
        self.allocators: dict[str, Allocator] = {}  # by name
        self.warnings: list[str] = []
        self._names: dict[Path, dict[str, str]] = defaultdict(dict)
        by_label: dict[str, dict[_Settings, list[_Entry]]] = defaultdict(lambda: defaultdict(list))
        for run in runs:
            for allocator in candidates(run):
                by_label[allocator.label][_settings(run, allocator)].append((run, allocator))
        for label, variants in by_label.items():
            self._name(label, dict(self._split_by_build(label, variants)))

    def of(self, run: AnyRun) -> dict[str, str]:
        """Return the names of a run's candidates, by their labels."""
        return self._names[run.folder]

    def _split_by_build(
        self, label: str, variants: dict[_Settings, list[_Entry]]
    ) -> Iterator[tuple[_Settings, list[_Entry]]]:
        """Keep two builds apart if both went through the same kind of measurement.

        Builds that each went through another kind may differ only in their compiler, as when cost
        was measured in a container. They count as one allocator, with a warning.
        """
        for settings, entries in variants.items():
            builds: dict[str, list[_Entry]] = defaultdict(list)
            for entry in entries:
                builds[_build(*entry)].append(entry)
            kinds = [{run.plan.kind for run, _ in own} for own in builds.values()]
            if label != BASELINE and sum(map(len, kinds)) > len(set().union(*kinds)):
                yield from ((settings | {("build", build)}, own) for build, own in builds.items())
                continue
            if len(builds) > 1:
                where = " and ".join(str(own[0][0].folder) for own in builds.values())
                self.warnings.append(f"{label} is not the same build in {where}.")
            yield settings, entries

    def _name(self, label: str, variants: dict[_Settings, list[_Entry]]) -> None:
        shared = frozenset.intersection(*variants)
        designs = Counter(dict(settings)["allocator"] for settings in variants)
        names = []
        for settings, entries in variants.items():
            design, differences = dict(settings)["allocator"], settings - shared
            if len(designs) > 1 and designs[design] == 1:  # its own name is enough to tell it apart
                differences = frozenset({("allocator", design)})
            apart = ", ".join(f"{key}={value}" for key, value in sorted(differences) if value)
            names.append(f"{label} [{apart}]" if apart else label)
            for run, allocator in entries:
                self._names[run.folder][label] = names[-1]
                self.allocators[names[-1]] = allocator
        if len(names) > 1:
            self.warnings.append(
                f"The label {label} does not mean the same in every folder, so these are kept "
                f"apart: {'; '.join(names)}."
            )
