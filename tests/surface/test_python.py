"""The released Python names, their signatures, and the numbers that they give."""

import inspect
import math
import pkgutil
from pathlib import Path

import matplotlib.figure
import pytest
from matplotlib.collections import PolyCollection

import allocbench
from allocbench import figures, overview, papers, results, s2model
from allocbench.render.figures import save

RESULTS = Path(__file__).parent / "results"
CALLABLES = {
    "allocbench": "load",
    "allocbench.figures": """Published canvas counters_over_time cves game game_model latency
        memory_over_time overhead protection save scaling style sweep table tradeoff""",
    "allocbench.overview": "tradeoff",
    "allocbench.papers": "find load names",
    "allocbench.render.figures": "save",
    "allocbench.results": "read_runs",
    "allocbench.s2model": "Curves Parameters published simulated",
}


def parameters(function):
    """A parameter that may be passed by position has that position."""
    found = {}
    for position, (name, each) in enumerate(inspect.signature(function).parameters.items()):
        found[name] = {} if each.kind is each.KEYWORD_ONLY else {"position": position}
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            found[name]["default"] = "any number"
        elif each.default is not each.empty:
            found[name]["default"] = repr(each.default)
    required = " ".join(name for name, facts in found.items() if "default" not in facts)
    return {"required": required, **found}


def test_signatures(pinned):
    names = [f"{module}:{name}" for module, text in CALLABLES.items() for name in text.split()]
    pinned.data("signatures", {name: parameters(pkgutil.resolve_name(name)) for name in names})


def test_errors(stored, tmp_path):
    assert isinstance(allocbench.__version__, str)
    assert issubclass(figures.NoData, allocbench.UserError)
    with pytest.raises(allocbench.UserError):
        allocbench.load(tmp_path)
    with pytest.raises(figures.NoData):
        figures.latency(stored("run"))


@pytest.mark.parametrize("folder", ["run", "profile", "check", "protect", "cve", "verify", "web"])
def test_load(pinned, stored, folder):
    """Each column, with the sum of its numbers, its few texts, or the type of what it holds."""
    found = {}
    for name, column in allocbench.load(stored(folder)).items():
        values = column.dropna().tolist()
        if values and all(isinstance(value, str) for value in values):
            few = len(set(values)) < 7 and name not in ("run", "detail", "log")
            found[name] = sorted(set(values)) if few else "text"
        elif all(isinstance(value, int | float) for value in values):
            found[name] = float(f"{sum(values):.7g}")
        else:
            found[name] = type(values[0]).__name__
    pinned.data(f"load/{folder}", found)


PAPER = figures.Published("A paper", "guarder", {"geomean": 1.03}, panel="time")
TABLES = {
    "time": ("apps", {"allocators": ["guarder", "freeguard"], "published": [PAPER]}),
    "absolute": ("run", {"metric": "memory", "absolute": True}),
    "baseline": ("apps-s2malloc", {"baseline": "s2malloc", "benchmarks": ["sqlite*"]}),
    "server": ("web", {}),
}


@pytest.mark.parametrize("name", TABLES)
def test_table(pinned, stored, name):
    folder, keywords = TABLES[name]
    rows = figures.table(stored(folder), **keywords).to_dict("records")
    pinned.rows(f"figures/table-{name}", rows, unpinned=["run"])


def drawn(figure):
    """The numbers in a matrix's cells, or else the heights of the bars, curves and points."""
    cells = [text.get_text() for axes in figure.axes for text in axes.texts]
    heights = []
    for axes in figure.axes:
        heights += [y for line in axes.lines for y in line.get_ydata()]
        for shapes in (each for each in axes.collections if type(each) is PolyCollection):
            heights += [y for path in shapes.get_paths() for _, y in path.vertices]
    if numbers := [text for text in cells if text[:1].isdigit()]:
        return numbers
    return sorted({float(f"{height:.6g}") for height in heights if math.isfinite(height)})


FIGURES = {
    "overhead": (["run"], {"metric": ["time", "memory"]}),
    "memory_over_time": (["run"], {}),
    "counters_over_time": (["nginx-watermarks"], {}),
    "latency": (["web"], {}),
    "scaling": (["nginx-connections"], {"by": "connections"}),
    "sweep": (["apps-s2malloc"], {"option": "nearby"}),
    "protection": (["probes"], {}),
    "game": (["sprays"], {"outcome": "success"}),
    "game_model": (["protect"], {}),
    "cves": (["cve"], {}),
    "tradeoff": (["apps", "probes"], {}),
}


@pytest.mark.parametrize("name", FIGURES)
def test_figure(pinned, stored, name):
    folders, keywords = FIGURES[name]
    figure = getattr(figures, name)(list(map(stored, folders)), **keywords)
    assert isinstance(figure, matplotlib.figure.Figure)
    assert figure.title and isinstance(figure.caption, str)
    values = drawn(figure)
    assert len(values) > 3
    # What the trade-off draws depends on the ranking. Its numbers are pinned as rows.
    if name != "tradeoff":
        pinned.thinned(f"figures/{name}", values)


def test_a_drawing_of_your_own(pinned, tmp_path):
    with figures.canvas("column", height=2) as figure:
        axes, style = figure.add_subplot(), figures.style("guarder")
        axes.plot([1, 2], [3, 4], **style.line)
        axes.bar([1], [2], **style.bar)
    written = figures.save(figure, tmp_path / "new/mine")
    assert [path.name for path in written if path.exists()] == ["mine.pdf", "mine.svg", "mine.png"]
    styles = {name: figures.style(name) for name in ("glibc", "guarder", "s2malloc:nearby=4", "x")}
    pinned.data(
        "styles",
        {k: {"colour": s.colour, "hatch": s.hatch, "marker": s.marker} for k, s in styles.items()},
    )


def test_tradeoff(pinned, stored, tmp_path):
    runs = results.read_runs([stored("apps"), str(stored("probes"))])
    frame, figure = found = overview.tradeoff(runs)
    assert found.frame is frame and found.figure is figure
    unpinned = ("comparison", "best", "verdict", "reason")
    pinned.rows("rows/tradeoff", frame.to_dict("records"), unpinned)
    save(figure, tmp_path / "tradeoff.svg")
    assert "<svg" in (tmp_path / "tradeoff.svg").read_text()
    assert overview.tradeoff(runs[:1], comparison=frame["comparison"][0]).figure is None


def test_s2model(pinned):
    given, found = s2model.Parameters(spray=4), {}
    for strategy in s2model.STRATEGIES:
        curves = s2model.published(strategy, given)
        found[strategy] = {"detection": curves.detection[-1], "success": curves.success[-1]}
    found["parameters"] = {name: getattr(given, name) for name in ("offsets", "hit", "overlap")}
    pinned.data("s2model", found)
    assert len(s2model.simulated("S1", given, rounds=5, games=10).success) == 5


def test_papers_and_their_exhibits(pinned):
    found = {name: [each.name for each in papers.find(name).exhibits] for name in papers.names()}
    pinned.data("papers", found)


def test_a_study(pinned, tmp_path):
    study = papers.load("freeguard", RESULTS)
    assert study._repr_markdown_()
    assert all(command.startswith("allocbench ") for command in study.commands())
    sheet = study["figure 4"]
    assert (sheet.name, sheet.missing) == ("figure 4", "")
    assert sheet.title and all(isinstance(remark, str) for remark in sheet.remarks)
    assert all(hasattr(part, "savefig") or part._repr_markdown_() for part in sheet)
    pinned.thinned("figures/freeguard-figure-4", drawn(sheet.figures[0]))
    (table, *_) = study["table 3"].tables
    assert table.title and len(table.columns) == len(table.rows[0]) and table.rows[0][0].text


def test_a_study_without_results(tmp_path):
    study = papers.load("metalloc", tmp_path)
    assert [sheet.name for sheet in study if sheet.missing][:1] == ["figure 3"]
    study.save(tmp_path / "evaluation")
    assert (tmp_path / "evaluation/README.md").read_text()
