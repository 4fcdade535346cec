"""A JSON list with one object for each row of the CSV. An absent figure is null."""

import json
from collections.abc import Sequence

from allocbench.render.report import Report


def render(reports: Sequence[Report], to_stdout: bool) -> str:
    rows = []
    for report in reports:
        frame = report.frame.astype(object).where(report.frame.notna(), None)
        rows += [json.dumps(row, allow_nan=False) for row in frame.to_dict("records")]
    return "[\n" + ",\n".join(rows) + "\n]\n"
