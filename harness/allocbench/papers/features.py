"""FreeGuard's table of security features, decided by what `allocbench protect` measured."""

from dataclasses import dataclass

from allocbench.measure.protect.analysis import score
from allocbench.model.protect import LayoutMeasure, Part
from allocbench.model.trials import SURVIVED, Outcome
from allocbench.papers.evidence import Results
from allocbench.papers.published import Printed
from allocbench.render.cells import ABSENT, percent, share_cell
from allocbench.render.report import Cell, Table

_ALWAYS, _SOMETIMES = 0.95, 0.2


@dataclass(frozen=True)
class _Probes:
    names: tuple[str, ...]
    credit: tuple[Outcome, ...]  # the outcomes that show the feature
    about: str

    def judge(self, data: Results, label: str) -> Cell:
        probes = data.protection.batches[Part.PROBES]
        own = [
            batch for batch in probes if batch.job.case in self.names and batch.allocator == label
        ]
        if not own:
            return ABSENT
        if score(own).invalid:
            return share_cell(None)
        share = score(own).share(self.credit).value
        verdict = "yes" if share >= _ALWAYS else "partly" if share >= _SOMETIMES else "no"
        return Cell(verdict, percent(share))


@dataclass(frozen=True)
class _Layout:
    measure: LayoutMeasure
    low: float
    high: float
    form: str
    about: str

    def judge(self, data: Results, label: str) -> Cell:
        if (mean := data.protection.layout_mean(label, self.measure)) is None:
            return ABSENT
        return Cell("yes" if self.low <= mean <= self.high else "no", self.form.format(mean))


_LINKS = ("link_to_outside", "link_to_outside_masked", "link_to_live_block_masked")
_HEADERS = ("header_enlarged", "header_forged")
# No probe shows whether reuse is confined by type, or whether slots are left unused on purpose.
_TESTS: dict[str, _Probes | _Layout] = {
    "No/segregated freelist": _Probes(_LINKS, SURVIVED, "link_to_*: forged links mislead nothing"),
    "No object headers": _Probes(_HEADERS, SURVIVED, "header_*: nor do forged headers"),
    "BIBOP style": _Layout(
        LayoutMeasure.SIZE_FROM_NEIGHBOURS,
        0.5,
        1,
        "{:.0%}",
        "layout: 50% or more share a neighbour's size",
    ),
    "Fully-segregated metadata": _Probes(
        (*_LINKS, *_HEADERS, "forward_consolidation", "backward_consolidation"),
        SURVIVED,
        "link_to_*, header_* and *_consolidation",
    ),
    "Destroy-on-free": _Probes(("read_after_free",), SURVIVED, "read_after_free finds nothing"),
    "Guard pages": _Layout(
        LayoutMeasure.GUARD_DENSITY,
        0.002,
        1,
        "{:.1%}",
        "layout: 0.2% or more of the pages are inaccessible",
    ),
    "Randomized allocation": _Layout(
        LayoutMeasure.ENTROPY, 1, 64, "{:.1f} bits", "layout: 1 bit or more of entropy"
    ),
    "Delayed/randomized reuse": _Layout(
        LayoutMeasure.IMMEDIATE_REUSE, 0, 0.5, "{:.0%}", "layout: 50% or less are reused at once"
    ),
    "Detect invalid frees": _Probes(
        ("free_interior", "free_misaligned", "free_stack", "free_global", "free_never_allocated"),
        (Outcome.DETECTED,),
        "free_* is detected",
    ),
    "Detect double frees": _Probes(
        tuple(f"double_free{end}" for end in ("", "_interleaved", "_scribbled", "_cross_thread")),
        (Outcome.DETECTED,),
        "double_free* is detected, while the block is still free",
    ),
    "Check overflows on frees": _Probes(
        ("overflow_one_byte",), (Outcome.DETECTED,), "overflow_one_byte is detected"
    ),
}
RULE = (
    f"A feature that probes decide is yes from {_ALWAYS:.0%} of their trials, over all sizes, and "
    f"partly from {_SOMETIMES:.0%}. Probes see behaviour, not construction: an allocator that "
    "keeps headers and checks them well passes like one that has none."
)


def table(data: Results, printed: Printed, labels: list[str]) -> Table:
    rows = []
    for feature, *verdicts in printed.rows:
        test = _TESTS.get(feature)
        measured = [test.judge(data, label) if test else ABSENT for label in labels]
        evidence = Cell(test.about) if test else Cell("no probe shows this", tone="muted")
        rows.append([Cell(feature), evidence, *map(Cell, verdicts), *measured])
    columns = ["feature", "our test", *(f"{name}, paper" for name in printed.columns[1:])]
    columns += [f"{label}, measured" for label in labels]
    return Table(f"Security features, beside {printed.source}", columns, rows, text_columns=2)
