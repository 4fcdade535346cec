"""allocbench list checks"""

from collections import Counter
from dataclasses import asdict
from typing import Any

from allocbench.measure.check import contract
from allocbench.render.report import Cell, Table


def items() -> list[dict[str, Any]]:
    return [{"name": name} | asdict(case) for name, case in contract.cases().items()]


def tables(in_detail: bool) -> list[Table]:
    cases = contract.cases()
    topics = Counter(case.topic for case in cases.values())
    if not in_detail:
        counts = [[Cell(topic), Cell(str(count))] for topic, count in topics.items()]
        return [Table("Checks", ["topic", "cases"], counts)]
    rows: dict[str, list[list[Cell]]] = {topic: [] for topic in topics}
    for name, case in cases.items():
        level = Cell(case.level, "(--thorough)" if case.thorough else "")
        rows[case.topic].append([Cell(name), level, Cell(case.expected)])
    columns = ["case", "level", "expected"]
    return [Table(topic, columns, rows[topic], text_columns=3) for topic in topics]
