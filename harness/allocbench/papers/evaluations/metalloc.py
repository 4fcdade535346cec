"""METAlloc (EuroSec 2016): figure 3."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from allocbench.papers import published, workloads
from allocbench.papers.cells import overhead
from allocbench.papers.evidence import Evidence
from allocbench.papers.model import Exhibit, Experiment, Paper, Piece, as_published
from allocbench.render.report import Cell
from allocbench.reports import figures

_PRINTED = published.read("metalloc")["runtime"]
_UNTRACKED = "metalloc-off"
_WIDTHS = {"1B": "metalloc-1B", "8B": "metalloc-8B"}

_COST = Experiment(
    workloads.SPEC_OR_FEW_APPS,
    (
        as_published("metalloc", "off", "tracking=0"),
        as_published("metalloc", "1B", "metadata_bytes=1"),
        as_published("metalloc", "8B", "metadata_bytes=8"),
    ),
    suffix="metalloc",
    stands_for="SPEC CPU2006",
)
_WITH_PASS = replace(_COST, workloads=(workloads.INSTRUMENTED,), suffix="", exact=False)


def _overhead(experiment: Experiment, evidence: Evidence) -> Iterator[Piece]:
    data = evidence.need(experiment)
    labels, theirs = data.labels(_WIDTHS.values()), []
    for width, label in _WIDTHS.items():
        ratio = _PRINTED.ratio(width, "overhead")
        theirs.append(figures.Published(_PRINTED.source, label, {"SPEC CPU2006 geomean": ratio}))
    yield figures.overhead(
        data.folder, baseline=_UNTRACKED, allocators=labels, percent=True, published=theirs
    )
    costs = data.means("time", labels, baseline=_UNTRACKED)
    where = Cell(f"{data.workload.title}, geometric mean")
    rows = [[Cell(width), where, overhead(costs.get(label))] for width, label in _WIDTHS.items()]
    yield _PRINTED.beside("The cost of creating and initialising metadata", rows)


PAPER = Paper(
    title="METAlloc",
    citation="Haller et al. METAlloc: Efficient and Comprehensive Metadata Management for Software "
    "Security Hardening. EuroSec 2016.",
    machine="Xeon E5-2630, CentOS 7.2",
    differences=(
        "metalloc is our re-implementation. In unchanged programs it tracks the heap alone. In "
        "those that are built with its pass, it also tracks stacks and globals, as the paper does.",
        f"The baseline, {_UNTRACKED}, is the same heap and the same secondary stacks without "
        "tracking. The paper's is tcmalloc with SafeStack.",
        "As in the paper, the metadata is created and initialised, and no check reads it.",
    ),
    experiments=(_COST, _WITH_PASS),
    exhibits=(
        Exhibit("figure 3", "the overhead of 1 and 8 bytes of metadata", partial(_overhead, _COST)),
        Exhibit("section 4", "the same overhead with the pass", partial(_overhead, _WITH_PASS)),
    ),
)
