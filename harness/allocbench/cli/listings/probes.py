"""allocbench list probes"""

from collections import Counter
from typing import Any

from allocbench.measure.protect import catalogue
from allocbench.render.report import Cell, Table


def items() -> list[dict[str, Any]]:
    return [
        {"name": name, "part": case.part, "group": case.group, "description": case.about}
        for name, case in catalogue.cases().items()
    ]


def tables(in_detail: bool) -> list[Table]:
    cases = catalogue.cases()
    if not in_detail:
        groups = Counter(case.group.replace(" ", "-") for case in cases.values())
        rows = [[Cell(group), Cell(str(count))] for group, count in groups.items()]
        return [Table("Probes", ["group", "probes"], rows)]
    rows = [
        [Cell(name), Cell(case.group.replace(" ", "-")), Cell(case.about)]
        for name, case in cases.items()
    ]
    return [Table("Probes", ["probe", "group", "what it does"], rows, text_columns=3)]
