"""allocbench list cves"""

from collections import Counter
from dataclasses import asdict
from typing import Any

from allocbench.measure.cve import manifest
from allocbench.render.report import Cell, Table


def items() -> list[dict[str, Any]]:
    return [{"name": name} | asdict(case) for name, case in manifest.shipped().items()]


def tables(in_detail: bool) -> list[Table]:
    cases = manifest.shipped().values()
    kinds = {case.id: "generic model" if case.generic else case.kind for case in cases}
    if not in_detail:
        counts = [[Cell(kind), Cell(str(n))] for kind, n in Counter(kinds.values()).items()]
        return [Table("CVE cases", ["kind", "cases"], counts)]
    rows = [
        [
            *(Cell(case.id), Cell(kinds[case.id]), Cell(f"{case.software} {case.version}")),
            *(Cell(case.bug_class), Cell("; ".join(case.papers))),
        ]
        for case in cases
    ]
    columns = ["case", "kind", "software", "bug", "in the papers"]
    return [Table("CVE cases", columns, rows, text_columns=len(columns))]
