"""Every shipped allocator on the same programs, probes and CVE cases."""

from collections.abc import Iterator

from allocbench.allocators import catalogue
from allocbench.measure.kinds import analyse
from allocbench.model.allocators import BASELINE
from allocbench.model.protect import Part
from allocbench.papers import published, workloads
from allocbench.papers.cells import overhead
from allocbench.papers.evidence import Evidence
from allocbench.papers.model import PROTECT, REPLAY, Exhibit, Experiment, Paper, Piece
from allocbench.render.cells import ABSENT
from allocbench.render.report import Cell, Table
from allocbench.reports import figures
from allocbench.reports.figures.files import drawn
from allocbench.reports.tradeoff import report as tradeoff

_ALL = tuple(e.name for e in catalogue.entries().values() if e.folder and e.origin != "example")
_COST = Experiment((workloads.PARSEC, workloads.APPS), _ALL, open=True)
_PROBES = Experiment((workloads.PROBES,), _ALL, PROTECT, open=True)
_CVES = Experiment((workloads.CVES,), _ALL, REPLAY, open=True)

# Each paper's headline run-time overhead: the file, table and cell, and its workload.
_HEADLINES = {
    "freeguard": (
        "freeguard",
        "runtime",
        ("FreeGuard", "geometric mean"),
        "PARSEC and applications",
    ),
    "guarder": ("s2malloc", "macro", ("Guarder", "SPEC, x86", "run time"), "SPEC CPU2017"),
    "s2malloc": ("s2malloc", "macro", ("S2malloc", "SPEC, x86", "run time"), "SPEC CPU2017"),
    "heapserver": ("heapserver", "components", ("FullHS", "overhead"), "SPEC CPU2000"),
    "dangzero": ("dangzero", "runtime", ("DangZero-alias-reclaim", "overhead"), "SPEC CPU2006"),
    "metalloc": ("metalloc", "runtime", ("8B", "overhead"), "SPEC CPU2006, against tcmalloc"),
}


def _tradeoff(evidence: Evidence) -> Iterator[Piece]:
    found = (evidence.need(_COST), evidence.need(_PROBES), evidence.get(_CVES))
    analyses = [analyse(data.narrowed(data.labels())) for data in found if data]
    for report in tradeoff.reports(analyses)[:1]:
        yield drawn(report.figures, "allocator with both its cost and its protection")
        yield from report.tables
        yield from report.notes


def _cost(evidence: Evidence) -> Iterator[Piece]:
    data = evidence.need(_COST)
    labels = data.labels()
    yield figures.overhead(data.folder, ["time", "memory"], allocators=labels)
    costs, rows = [data.means(metric, labels) for metric in ("time", "memory")], []
    for label in labels:
        theirs = [ABSENT] * 3
        if label in _HEADLINES:
            paper, key, cell, workload = _HEADLINES[label]
            printed = published.read(paper)[key]
            theirs = [Cell(printed.text(*cell)), Cell(workload), Cell(printed.source)]
        rows.append([Cell(label), *(overhead(each.get(label)) for each in costs), *theirs])
    columns = ["allocator", "time, measured", "memory, measured", "time, paper", "on", "source"]
    yield Table("Overheads, beside each paper's own", columns, rows, text_columns=len(columns))
    yield (
        "Each paper has its own programs, machine and baseline, so their numbers cannot be ranked "
        "with each other or with ours. Ours can be ranked."
    )


def _protection(evidence: Evidence) -> Iterator[Piece]:
    data = evidence.need(_PROBES)
    if data.protection.batches[Part.PERSISTENT]:  # which older results lack
        yield figures.defeated(data.folder, allocators=[BASELINE, *data.labels()])
    yield figures.protection(data.folder, allocators=[BASELINE, *data.labels()])


def _cves(evidence: Evidence) -> Iterator[Piece]:
    data = evidence.need(_CVES)
    yield figures.cves(data.folder, allocators=[BASELINE, *data.labels()])


PAPER = Paper(
    title="The overall comparison",
    citation="Every shipped allocator, on the same programs, probes and CVE cases.",
    machine="",
    differences=(
        "The papers' allocators are our re-implementations, at their defaults.",
        "dangzero is DangZero-like: it makes system calls where the original writes page tables.",
    ),
    experiments=(_COST, _PROBES, _CVES),
    exhibits=(
        Exhibit("tradeoff", "cost against protection", _tradeoff),
        Exhibit("cost", "time and memory", _cost),
        Exhibit("protection", "the protection against each class of bug", _protection),
        Exhibit("cves", "known bugs", _cves),
    ),
)
