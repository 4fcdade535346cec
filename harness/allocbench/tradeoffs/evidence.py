"""What stands beside the ranking without entering it: CVE cases and the contract's verdict."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

from allocbench import kinds
from allocbench.analyse import rates
from allocbench.cves.manifest import MODEL, REAL
from allocbench.kinds.check.contract import COMPATIBLE, FAIL, INVALID, MUST, PASS
from allocbench.render.report import Cell
from allocbench.store import Run
from allocbench.tradeoffs.entrants import Entrants
from allocbench.tradeoffs.model import common_ground

Columns = dict[str, dict[str, Cell]]  # by heading, then by allocator


def cve_columns(runs: Sequence[Run], entrants: Entrants) -> Columns:
    """As in the replay's totals: real cases apart from models, and no variant or generic one."""
    columns = {}
    for kind, heading in ((REAL, "real cases stopped"), (MODEL, "models stopped")):
        shares: dict[str, dict[str, float]] = defaultdict(dict)
        for run in runs:
            for sample in kinds.find("cve").samples(run):
                if sample["kind"] == kind and not sample["generic"] and not sample["variant"]:
                    rate = rates.stop_rate(sample["metrics"])
                    name = entrants.of(run).get(sample["allocator"], "")
                    shares[name][sample["case"]] = rate.value if rate else 0
        if common := common_ground(shares):
            means = {
                name: statistics.fmean(own[case] for case in common)
                for name, own in shares.items()
                if common <= own.keys()
            }
            count = f"{len(common)} case{'s' * (len(common) > 1)}"
            columns[heading] = {n: Cell(rates.percent(m), count, value=m) for n, m in means.items()}
    return columns


def _contract(verdicts: dict[str, set[tuple[str, str]]]) -> Cell:
    """`verdicts` has each case's levels and verdicts, from every folder."""

    def count(verdict: str, *levels: str) -> int:
        return sum(any((level, verdict) in own for level in levels) for own in verdicts.values())

    graded = (MUST, COMPATIBLE)
    if count(INVALID, *graded):
        return Cell("not checked", tone="failed")
    if broken := count(FAIL, MUST):
        return Cell("broken", f"{broken} failed", "failed")
    if different := count(FAIL, COMPATIBLE):
        return Cell("differs", f"{different} failed", "bad")
    passed = count(PASS, *graded)
    return Cell("no fault", f"{passed} passed", "good") if passed else Cell("–", tone="muted")


def check_columns(runs: Sequence[Run], entrants: Entrants) -> Columns:
    found: dict[str, dict[str, set[tuple[str, str]]]] = defaultdict(lambda: defaultdict(set))
    for run in runs:
        for sample in kinds.find("check").samples(run):
            name = entrants.of(run).get(sample["allocator"], "")
            found[name][sample["case"]].add((sample["level"], sample["verdict"]))
    return (
        {"malloc contract": {name: _contract(own) for name, own in found.items()}} if found else {}
    )
