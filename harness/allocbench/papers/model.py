"""What a paper's evaluation is made of: experiments to run, and exhibits drawn from them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

from allocbench.render.report import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from allocbench.papers.evidence import Evidence

RUN, PROFILE, PROTECT, REPLAY = "run", "profile", "protect", "cve replay"

Piece: TypeAlias = "Figure | Table | str"  # a string is a remark on the parts before it


@dataclass(frozen=True)
class Scale:
    """One size of a workload, and a guess at what one pass over it takes on a recent CPU."""

    size: str  # for --size; for --trials if the experiment is not timed; empty for the default
    seconds: float  # under glibc
    millions: float = 0  # of allocations, for the allocators whose every call is dear
    variables: Mapping[str, int] = field(default_factory=dict)  # for the allocators' settings


@dataclass(frozen=True)
class Workload:
    name: str  # of its results' folder
    title: str
    scales: tuple[Scale, ...]  # the smallest first
    suites: tuple[str, ...] = ()
    benchmarks: tuple[str, ...] = ()  # or probes, or CVE cases
    flags: tuple[str, ...] = ()
    threads: tuple[int, ...] = ()  # replaced by fewer on a machine with too few CPUs
    juliet: bool = False  # it needs a Juliet tree, and its scales are for one case


@dataclass(frozen=True)
class Experiment:
    """One command line. Experiments that come to the same folder are run once, for all of them."""

    workloads: tuple[Workload, ...]  # the first that this machine can run is taken
    allocators: tuple[str, ...] = ()  # as for -a, with a label if it has settings
    verb: str = RUN
    suffix: str = ""  # gives it a folder of its own
    flags: tuple[str, ...] = ()
    once: bool = False  # it counts or traces, so repeating it would add nothing
    stands_for: str = ""  # what the paper ran
    exact: bool = True  # whether the first workload is what the paper ran
    open: bool = False  # whether the user's own allocators join it
    follows: bool = False  # it takes the size that the folder without its suffix has
    serial: bool = False  # its costs are so large that turns would only take longer
    verbatim: bool = False  # its flags say everything, so no size or repeats are chosen for it
    notes: tuple[str, ...] = ()  # what it is known to lack

    @property
    def in_turns(self) -> bool:
        return not (self.once or self.serial)

    def folder(self, workload: Workload) -> str:
        return f"{workload.name}-{self.suffix}" if self.suffix else workload.name

    def substitution(self, workload: Workload) -> str:
        """Return what to tell the reader if this workload is not the one that the paper ran."""
        if not self.stands_for or (self.exact and workload == self.workloads[0]):
            return ""
        return f"{workload.title} in place of {self.stands_for}"


@dataclass(frozen=True)
class Exhibit:
    name: str  # as the paper numbers it: figure 4
    title: str
    make: Callable[[Evidence], Iterator[Piece]]


@dataclass(frozen=True)
class Paper:
    title: str
    citation: str
    machine: str  # the authors'
    differences: tuple[str, ...]  # that hold whatever is run here
    experiments: tuple[Experiment, ...]  # a short budget goes to the first
    exhibits: tuple[Exhibit, ...]
    omitted: tuple[str, ...] = ()  # the parts of the paper's evaluation that have no exhibit


def as_published(name: str, variant: str = "paper", settings: str = "") -> str:
    """Return the `-a` argument for an allocator as its paper evaluated it, or for a variant."""
    return f"{name}-{variant}={name}:preset=paper{',' * bool(settings)}{settings}"


def label(allocator: str) -> str:
    """Return the label that reports use for an experiment's `-a` argument."""
    return allocator.partition("=")[0]
