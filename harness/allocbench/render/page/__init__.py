"""Fills the page's templates. All that they print is escaped, and figures are inert images."""

import base64
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from importlib import resources
from pathlib import Path

import jinja2
from markupsafe import Markup

from allocbench.base.version import __version__
from allocbench.render import figures
from allocbench.render.cells import DOUBT_MARK
from allocbench.render.report import Cell, Figure, Report, Table
from allocbench.render.text import printable

_NUMBER = re.compile(r"[~≥≤<>]? ?(-?\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?)(?=$|[ ×%])")
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")
_LOG_BYTES = 40_000  # room for the whole of a log as the store writes it
_MOST_LOGS = 200  # for each folder
_SVG_SIZE = re.compile(r'viewBox="0 0 ([\d.]+) ([\d.]+)"')
_PIXELS_PER_POINT = 2
_COLUMN_INCHES = 8.4  # figures are drawn at least this wide, which fills the page
_TALL_INCHES = 7
_SMALLEST_SCALE = 0.6  # a figure scrolls sideways rather than shrink below this


def _sort_key(cell: Cell) -> float | None:
    if cell.value is not None:
        return cell.value
    found = _NUMBER.match(cell.text)
    return float(found[1].replace(",", "")) if found else None


def _numeric(table: Table) -> list[bool]:
    """Return which columns sort by number. Failures and gaps in such a column come last."""
    return [
        (all if index < table.text_columns else any)(
            _sort_key(row[index]) is not None for row in table.rows
        )
        for index in range(len(table.columns))
    ]


def _image(figure: Figure) -> dict[str, str | int]:
    drawing = figures.svg(
        replace(figure, size=(max(figure.size[0], _COLUMN_INCHES), figure.size[1]))
    )
    size = _SVG_SIZE.search(drawing)
    assert size
    width, height = (round(float(points) * _PIXELS_PER_POINT) for points in size.groups())
    data = base64.b64encode(drawing.encode()).decode()
    return {
        "src": Markup(f"data:image/svg+xml;base64,{data}"),
        "width": width,
        "height": height,
        "style": f"min-width: {round(width * _SMALLEST_SCALE)}px",
    }


def _arranged(report: Report) -> dict[str, list[Figure]]:
    """Place the first figure's parts before the tables, and fold very tall figures away."""
    places: dict[str, list[Figure]] = {"before": [], "after": [], "folded": []}
    for figure in report.figures:
        if not report.headline_last and figure.name.startswith(report.figures[0].name):
            places["before"].append(figure)
        else:
            places["folded" if figure.size[1] > _TALL_INCHES else "after"].append(figure)
    return places


def _log(path: Path) -> list[str] | None:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):  # noqa: PTH113 (never raises)
        return None
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _LOG_BYTES, 0))
        text = file.read().decode(errors="backslashreplace")
    return _COLOUR_CODE.sub("", text).expandtabs().splitlines()


def _shown(value: object) -> object:
    """Make a value printable. Templates apply this to everything before they escape it."""
    return value if isinstance(value, Markup | int | float) else printable(str(value))


def _asset(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text(encoding="utf-8")


def render(reports: Sequence[Report]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        sort_key=_sort_key, numeric=_numeric, arranged=_arranged, image=_image, log=_log
    )
    topics: dict[str, list[Report]] = defaultdict(list)
    warnings: dict[str, dict[str, None]] = defaultdict(dict)
    for report in reports:
        topics[report.topic or report.title].append(report)
        for warning in report.warnings:
            warnings[warning.removeprefix(f"{DOUBT_MARK} ")][report.source or report.topic] = None
    script = _asset("page.js")
    page = environment.get_template("page.html").render(
        topics=topics,
        sources=[report for report in reports if report.source],
        failures=sum(incident.count for report in reports for incident in report.incidents),
        warnings=warnings,
        most_logs=_MOST_LOGS,
        version=__version__,
        style=Markup(_asset("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page + "\n"
