"""The columns that stand beside a ranking without entering it: Juliet, CVEs and `check`."""

from collections import defaultdict
from collections.abc import Sequence

from allocbench.measure.check.analysis import CheckAnalysis, Conclusion, Conformance
from allocbench.measure.cve.analysis import CveBatch, is_totalled, program_of, totals
from allocbench.measure.names import AllocatorNames
from allocbench.measure.protect.analysis import ProbeBatch, score
from allocbench.model.check import Verdict
from allocbench.model.cve import CveKind
from allocbench.render.cells import ABSENT, counted, percent
from allocbench.render.report import Cell
from allocbench.reports.cve.chart import name_of
from allocbench.reports.tradeoff.model import common_ground

Columns = dict[str, dict[str, Cell]]  # by heading, and then by allocator
_HEADINGS = {CveKind.REAL: "real cases stopped", CveKind.MODEL: "models stopped"}


def juliet_columns(batches: Sequence[ProbeBatch]) -> Columns:
    """Return the total of Juliet's table, over the cases that the allocators have in common."""
    ran: dict[str, dict[str, ProbeBatch]] = defaultdict(dict)
    for batch in batches:
        ran[batch.allocator][batch.job.case] = batch
    common = common_ground(ran)
    cells = {}
    for name, own in ran.items():
        if common <= own.keys():
            total = score([own[case] for case in sorted(common)])
            if total.invalid < total.batches:
                share = total.stop_rate.value
                cells[name] = Cell(percent(share), counted(len(common), "case"), value=share)
    return {"Juliet stopped": cells} if cells else {}


def cve_columns(batches: Sequence[CveBatch]) -> Columns:
    """Return the replay's own totals, over the cases that the allocators have in common."""
    columns = {}
    for kind, heading in _HEADINGS.items():
        ran: dict[str, set[str]] = defaultdict(set)
        totalled = [batch for batch in batches if batch.case.kind is kind and is_totalled(batch)]
        for batch in totalled:
            ran[batch.allocator].add(name_of(batch))
        if common := common_ground(ran):
            shared = [b for b in totalled if name_of(b) in common and common <= ran[b.allocator]]
            means = {name: mean.stop_rate.value for name, mean in totals(shared, kind).items()}
            count = counted(len({program_of(batch.case) for batch in shared}), "case")
            columns[heading] = {
                n: Cell(percent(mean), count, value=mean) for n, mean in means.items()
            }
    return columns


def _contract(results: Conformance) -> Cell:
    passed, failed = (
        f"{results.count(Verdict.PASS)} passed",
        f"{results.count(Verdict.FAIL)} failed",
    )
    return {
        Conclusion.NOT_CHECKED: Cell("not checked", tone="failed"),
        Conclusion.BROKEN: Cell("broken", failed, "failed"),
        Conclusion.DIFFERS: Cell("differs", failed, "bad"),
        Conclusion.INCOMPLETE: Cell("incomplete", passed, "muted"),
        Conclusion.NO_FAULT: Cell("no fault", passed, "good"),
        Conclusion.NOTHING_GRADED: ABSENT,
    }[results.conclusion]


def check_columns(analyses: Sequence[CheckAnalysis], names: AllocatorNames) -> Columns:
    runs: dict[str, list[tuple[CheckAnalysis, str]]] = defaultdict(list)
    for analysis in analyses:
        for label, name in names.of(analysis.run).items():
            runs[name].append((analysis, label))
    cells = {name: _contract(Conformance(own)) for name, own in runs.items()}
    return {"malloc contract": cells} if cells else {}
