"""allocbench list suites"""

from typing import Any

from allocbench.measure.cost.suites import manifest
from allocbench.render.report import Cell, Table


def items() -> list[dict[str, Any]]:
    return [
        {
            "name": suite.name,
            "description": suite.description,
            "benchmarks": list(suite.benchmarks),
            "sizes": list(suite.sizes),
            "default_size": suite.default_size,
            "needs_tree": suite.tree is not None,
        }
        for suite in manifest.shipped().values()
    ]


def tables(in_detail: bool) -> list[Table]:
    suites = manifest.shipped().values()
    rows = [[Cell(s.name), Cell(", ".join(s.sizes)), Cell(s.description)] for s in suites]
    found = [Table("Suites", ["name", "sizes", "description"], rows, text_columns=3)]
    for suite in suites if in_detail else ():
        rows = [
            [Cell(name), Cell(table.get("description", str, ""))]
            for name, table in suite.benchmarks.items()
        ]
        found.append(
            Table(f"Benchmarks of {suite.name}", ["name", "description"], rows, text_columns=2)
        )
    return found
