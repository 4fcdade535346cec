"""Compares today's behaviour with that of release 0.1.0, which is kept in expected/.

A pin means "at least this": further commands, keys, columns and rows pass. These tests use only the
command line and the public Python names, so a change inside the harness never needs a change here.

To pin something more, write its test and run it with RECORD_SURFACE=1 and the released package
installed. That writes the files of expected/ that do not exist yet, and never replaces one.
"""

import contextlib
import csv
import io
import json
import math
import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from allocbench.cli import cli

HERE = Path(__file__).parent
MOST_ROWS = 40  # of a longer table, this many evenly spaced rows are pinned


def differences(then, now, where=""):
    """Yield what `now` lacks. A list must keep its items in order, with any others between them."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            if key in now:
                yield from differences(value, now[key], f"{where}/{key}")
            else:
                yield f"{where}/{key} is gone"
    elif isinstance(then, list) and isinstance(now, list):
        start = 0
        for item in then:
            matches = (n for n in range(start, len(now)) if not any(differences(item, now[n])))
            if (found := next(matches, None)) is None:
                nearest = min((list(differences(item, each)) for each in now), key=len, default=[])
                yield f"{where} lacks {item}, or has it out of order. The nearest: {nearest}"
            else:
                start = found + 1
    elif isinstance(then, float) and isinstance(now, int | float):
        if not math.isclose(then, now, rel_tol=1e-5, abs_tol=1e-9):
            yield f"{where} was {then}, and is {now}"
    elif then != now:
        yield f"{where} was {then!r}, and is {now!r}"


def cell(value):
    """One form for a value, whether it came from CSV, JSON or a DataFrame."""
    if value is None or isinstance(value, bool):
        return "" if value is None else str(value)
    try:
        number = float(value)
    except ValueError:
        return value
    return "" if math.isnan(number) else float(f"{number:.7g}")


def as_json(value, indent=""):
    """JSON in which whatever fits on a line stays on one."""
    flat, inner = json.dumps(value, ensure_ascii=False), indent + "  "
    if len(flat) > 110 and isinstance(value, dict):
        lines = [f"{inner}{as_json(key)}: {as_json(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if len(flat) > 110 and isinstance(value, list) and isinstance(value[0], list | dict):
        return "[\n" + ",\n".join(inner + as_json(item, inner) for item in value) + f"\n{indent}]"
    return flat


def short(value):
    return f"{value:.7g}" if isinstance(value, float) else value


def as_csv(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], lineterminator="\n")
    writer.writeheader()
    for row in rows[:: math.ceil(len(rows) / MOST_ROWS)]:
        writer.writerow({name: short(cell(value)) for name, value in row.items()})
    return text.getvalue()


class Pinned:
    def text(self, name, record):
        """The text of expected/NAME. `record` gives it, if it is to be recorded."""
        path = HERE / "expected" / name
        if os.environ.get("RECORD_SURFACE") and not path.exists():
            path.parent.mkdir(exist_ok=True)
            path.write_text(record(), encoding="utf-8")
        return path.read_text(encoding="utf-8")

    def covered(self, then, now):
        assert then, "nothing is pinned"
        found = list(differences(then, now))
        assert not found, "\n".join(found[:10])

    def data(self, name, now):
        then = self.text(f"{name}.json", lambda: as_json(now) + "\n")
        self.covered(json.loads(then), json.loads(json.dumps(now)))

    def thinned(self, name, now):
        step = math.ceil(len(now) / MOST_ROWS)
        self.covered(
            json.loads(self.text(f"{name}.json", lambda: as_json(now[::step]) + "\n")), now
        )

    def rows(self, name, now, unpinned=()):
        """The columns in `unpinned` must exist, and may hold anything."""
        now = [row | {column: "" for column in unpinned if column in row} for row in now]
        then = list(csv.DictReader(io.StringIO(self.text(f"{name}.csv", lambda: as_csv(now)))))
        self.covered(list(then[0]), list(now[0]))
        self.covered(*([{k: cell(v) for k, v in row.items()} for row in t] for t in (then, now)))


@pytest.fixture(scope="session")
def pinned():
    return Pinned()


@pytest.fixture(scope="session")
def stored():
    """stored(NAME) is a result folder of the release: one of each kind, or one of results/."""

    def find(name):
        own = HERE / "results" / name
        return own if own.exists() else HERE.parent / "store/formats/1" / name

    return find


@pytest.fixture
def printed(tmp_path):
    """printed("report", ...) is a command's stdout. It runs in this process, which is quicker."""

    def run(*arguments, status=0):
        with contextlib.chdir(tmp_path):
            done = CliRunner().invoke(
                cli, list(map(str, arguments)), catch_exceptions=False, standalone_mode=False
            )
        assert (done.exit_code or done.return_value or 0) == status, done.output
        return done.stdout

    return run
