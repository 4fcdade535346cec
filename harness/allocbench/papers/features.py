"""FreeGuard's table of security features, decided by what `allocbench protect` measured."""

import statistics
from dataclasses import dataclass

from allocbench.analyse import rates
from allocbench.papers.evidence import Data
from allocbench.papers.published import ABSENT, Printed
from allocbench.render.report import Cell, Table

_ALWAYS, _SOMETIMES = 0.95, 0.2


@dataclass(frozen=True)
class _Probes:
    names: tuple[str, ...]
    credit: tuple[str, ...]  # the outcomes that show the feature
    about: str

    def judge(self, data: Data, label: str) -> Cell:
        rows = [row for name in self.names for row in data.rows(probe=name, allocator=label)]
        if not rows:
            return ABSENT
        if any(row["trials"] == row["invalid"] for row in rows):
            return rates.cell(None)
        share = statistics.fmean(
            sum(row[name] for name in self.credit) / (row["trials"] - row["invalid"])
            for row in rows
        )
        verdict = "yes" if share >= _ALWAYS else "partly" if share >= _SOMETIMES else "no"
        return Cell(verdict, rates.percent(share))


@dataclass(frozen=True)
class _Layout:
    measure: str
    low: float
    high: float
    form: str
    about: str

    def judge(self, data: Data, label: str) -> Cell:
        own = (s for s in data.samples if s["part"] == "layout" and s["allocator"] == label)
        values = [s["metrics"][self.measure] for s in own if self.measure in s.get("metrics", {})]
        if not values:
            return ABSENT
        mean = statistics.fmean(values)
        return Cell("yes" if self.low <= mean <= self.high else "no", self.form.format(mean))


_STOPPED = ("detected", "faulted")
_SURVIVED = (*_STOPPED, "harmless")
_LINKS = ("link_to_outside", "link_to_outside_masked", "link_to_live_block_masked")
_HEADERS = ("header_enlarged", "header_forged")
# No probe shows whether reuse is confined by type, or whether slots are left unused on purpose.
_TESTS: dict[str, _Probes | _Layout] = {
    "No/segregated freelist": _Probes(_LINKS, _SURVIVED, "link_to_*: forged links mislead nothing"),
    "No object headers": _Probes(_HEADERS, _SURVIVED, "header_*: nor do forged headers"),
    "BIBOP style": _Layout(
        "size_from_neighbours", 0.5, 1, "{:.0%}", "layout: 50% or more share a neighbour's size"
    ),
    "Fully-segregated metadata": _Probes(
        (*_LINKS, *_HEADERS, "forward_consolidation", "backward_consolidation"),
        _SURVIVED,
        "link_to_*, header_* and *_consolidation",
    ),
    "Destroy-on-free": _Probes(("read_after_free",), _SURVIVED, "read_after_free finds nothing"),
    "Guard pages": _Layout(
        "guard_density", 0.002, 1, "{:.1%}", "layout: 0.2% or more of the pages are inaccessible"
    ),
    "Randomized allocation": _Layout(
        "entropy", 1, 64, "{:.1f} bits", "layout: 1 bit or more of entropy"
    ),
    "Delayed/randomized reuse": _Layout(
        "immediate_reuse", 0, 0.5, "{:.0%}", "layout: 50% or less are reused at once"
    ),
    "Detect invalid frees": _Probes(
        ("free_interior", "free_misaligned", "free_stack", "free_global", "free_never_allocated"),
        ("detected",),
        "free_* is detected",
    ),
    "Detect double frees": _Probes(
        tuple(f"double_free{end}" for end in ("", "_interleaved", "_scribbled", "_cross_thread")),
        ("detected",),
        "double_free* is detected, while the block is still free",
    ),
    "Check overflows on frees": _Probes(
        ("overflow_one_byte",), ("detected",), "overflow_one_byte is detected"
    ),
}
RULE = (
    f"A feature that probes decide is yes from {_ALWAYS:.0%} of their trials, over all sizes, and "
    f"partly from {_SOMETIMES:.0%}. Probes see behaviour, not construction: an allocator that "
    "keeps headers and checks them well passes like one that has none."
)


def table(data: Data, printed: Printed, labels: list[str]) -> Table:
    rows = []
    for feature, *verdicts in printed.rows:
        test = _TESTS.get(feature)
        measured = [test.judge(data, label) if test else ABSENT for label in labels]
        evidence = Cell(test.about) if test else Cell("no probe shows this", tone="muted")
        rows.append([Cell(feature), evidence, *map(Cell, verdicts), *measured])
    columns = ["feature", "our test", *(f"{name}, paper" for name in printed.columns[1:])]
    columns += [f"{label}, measured" for label in labels]
    return Table(f"Security features, beside {printed.source}", columns, rows, text_columns=2)
