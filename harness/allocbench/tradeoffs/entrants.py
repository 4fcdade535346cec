"""Decides which columns of different result folders are the same allocator."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from allocbench.allocators.catalogue import BASELINE
from allocbench.allocators.specs import Allocator
from allocbench.kinds.protect.planning import MODEL_LABEL
from allocbench.kinds.run.planning import CONTROL
from allocbench.store import Run

_Settings = frozenset[tuple[str, str]]
_Entry = tuple[Run, Allocator]


def _settings(run: Run, allocator: Allocator) -> _Settings:
    # An option that was spelt out is in `env` too, and is the same as one left at that value.
    mirrored = {f"{allocator.name}_{option}".upper() for option in allocator.options}
    found = allocator.options | {k: v for k, v in allocator.env.items() if k not in mirrored}
    found |= {"allocator": allocator.name, "version": allocator.version}
    if allocator.origin == "foreign":  # nothing else is known about it
        found["build"] = _build(run, allocator)
    return frozenset(found.items())


def _build(run: Run, allocator: Allocator) -> str:
    return str(run.provenance["libraries"].get(allocator.label, {}).get("sha256", ""))[:8]


def _entries(runs: Sequence[Run]) -> Iterator[_Entry]:
    for run in runs:
        instrument = CONTROL if run.plan.settings.get("control") else MODEL_LABEL
        yield from ((run, a) for a in run.plan.allocators if a.label != instrument)


class Entrants:
    """Gives each allocator a name: its label, and whatever tells it from others of that label."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.origins: dict[str, str] = {}
        self.caveats = list(
            dict.fromkeys(f"{a.name}: {a.caveat}" for _, a in _entries(runs) if a.caveat)
        )
        self.warnings: list[str] = []
        self._names: dict[Path, dict[str, str]] = defaultdict(dict)
        by_label: dict[str, dict[_Settings, list[_Entry]]] = defaultdict(lambda: defaultdict(list))
        for run, allocator in _entries(runs):
            by_label[allocator.label][_settings(run, allocator)].append((run, allocator))
        for label, variants in by_label.items():
            self._enter(label, dict(self._by_build(label, variants)))

    def of(self, run: Run) -> dict[str, str]:
        """Names by label."""
        return self._names[run.folder]

    def _by_build(
        self, label: str, variants: dict[_Settings, list[_Entry]]
    ) -> Iterator[tuple[_Settings, list[_Entry]]]:
        """Two builds that were measured in the same way are rivals. Otherwise they may differ only
        by compiler, as when cost was measured in a container, so they are joined with a warning."""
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

    def _enter(self, label: str, variants: dict[_Settings, list[_Entry]]) -> None:
        shared = frozenset.intersection(*variants)
        rivals = len({dict(settings)["allocator"] for settings in variants}) > 1
        names = []
        for settings, entries in variants.items():
            own = settings - shared
            if rivals:  # the options of different allocators differ throughout
                name_alone = {item for item in own if item[0] == "allocator"}
                own = (
                    own if sum(name_alone <= other for other in variants) > 1 else own & name_alone
                )
            apart = ", ".join(f"{key}={value}" for key, value in sorted(own) if value)
            names.append(f"{label} [{apart}]" if apart else label)
            for run, allocator in entries:
                self._names[run.folder][label] = names[-1]
                self.origins[names[-1]] = allocator.origin
        if len(names) > 1:
            self.warnings.append(
                f"The label {label} does not mean the same in every folder, so these are kept "
                f"apart: {'; '.join(names)}."
            )
