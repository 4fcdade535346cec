"""The results of Juliet's cases."""

from collections.abc import Iterator, Sequence

from allocbench.measure.protect.analysis import ProbeBatch, ProtectAnalysis, scores
from allocbench.measure.protect.juliet.tree import WEAKNESSES, functional_variant
from allocbench.model.protect import Part
from allocbench.model.trials import STOPPED
from allocbench.render.cells import counted
from allocbench.render.report import Cell, Table
from allocbench.reports.protect.matrix import single_cell


def _row(name: str, batches: Sequence[ProbeBatch], labels: Sequence[str]) -> list[Cell]:
    cases = {batch.job.case for batch in batches}
    counts = (len(set(map(functional_variant, cases))), len(cases))
    found = scores(batches, lambda _: name)
    shares = (single_cell(found.get((name, label)), STOPPED) for label in labels)
    return [Cell(name), *(Cell(str(count)) for count in counts), *shares]


def table(batches: Sequence[ProbeBatch], labels: Sequence[str]) -> Table:
    rows = [
        _row(f"{cwe} {weakness.title}", own, labels)
        for cwe, weakness in WEAKNESSES.items()
        if (own := [batch for batch in batches if batch.case.group == cwe])
    ]
    footer = [_row("all", batches, labels)] if len(rows) > 1 else []
    return Table("Juliet: stopped", ["weakness", "variants", "cases", *labels], rows, footer)


def notes(analysis: ProtectAnalysis) -> Iterator[str]:
    if batches := analysis.batches[Part.JULIET]:
        yield (
            "Juliet is NIST's test suite. Each functional variant counts once, however many cases "
            "repeat it with another flow. Its programs have no marker, so a bug that is not "
            f"stopped is missed. Each case had {counted(batches[0].counts.trials, 'trial')}."
        )
    if analysis.unconfirmed:
        yield (
            f"Not counted: {counted(len(analysis.unconfirmed), 'Juliet case')} in which valgrind "
            "found no heap error of the CWE's kind."
        )
