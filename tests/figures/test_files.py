"""The files of `plot` and `report --format latex`, through pdflatex and poppler."""

import re
import subprocess

import pandas as pd
import pytest

from allocbench.render import formats, tex
from allocbench.render.figures import PAGE, make
from allocbench.render.report import Cell, Figure, Report, Table
from allocbench.reports.figures import plotting, selecting

AWKWARD = r"\input{/x}$a^b$&#%~<|>--[é]*" + '"日本"'
PAPER = r"""\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}
\begin{document}Before. \input{%s} After.\end{document}"""


def output(*argv, cwd=None):
    done = subprocess.run(argv, cwd=cwd, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    return done.stdout


@pytest.fixture
def typeset(tmp_path, require):
    """The text of the PDF, which must have nothing sticking out of its pages."""
    require("pdflatex")
    require("pdftotext")

    def run(source):
        (tmp_path / "main.tex").write_text(source)
        log = output(
            "pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "main", cwd=tmp_path
        )
        assert not re.findall(r"Overfull.*|Float too large.*", log)
        assert "Type 3" not in output("pdffonts", tmp_path / "main.pdf")
        return output("pdftotext", "-layout", tmp_path / "main.pdf", "-")

    return run


def latex(*tables, notes=()):
    report = Report(AWKWARD, pd.DataFrame(), list(tables), list(notes), subtitle=AWKWARD)
    return formats.find("latex").render([report], False)


def test_plot_writes_figures_that_a_paper_can_use(allocbench, costs, tmp_path, typeset):
    folder = costs({"guarder": 2, AWKWARD: 3}, name="my résultats")
    allocbench("plot", folder, "--figure", "overhead", "-o", tmp_path)
    written = {path.name for path in tmp_path.glob("*.*")}
    assert written == {f"overhead.{kind}" for kind in ("pdf", "svg", "png", "tex")}
    pdf = tmp_path / "overhead.pdf"
    fonts = output("pdffonts", pdf).splitlines()[2:]
    assert fonts
    assert all(re.search(r"TrueType .* yes +yes", font) for font in fonts)
    assert "239.76 x" in output("pdfinfo", pdf)  # 3.33 inches
    assert "<text" not in (tmp_path / "overhead.svg").read_text()
    text = typeset(PAPER % "overhead")
    assert r"\input{/x}$a^b$" in text
    assert "Time and peak memory by benchmark" in text


def test_plot_names_figures_after_their_folders(allocbench, costs, protection, tmp_path):
    costs({"scudo": 2}, name="all/a b")
    costs({"scudo": 2}, name="all/a+b")
    protection({"glibc": 0, "scudo": 5}, name="all/stops")
    wanted = ("--figure", "overhead", "--figure", "tradeoff", "--format", "svg", "-m", "cpu")
    allocbench("plot", tmp_path / "all", *wanted, "-o", tmp_path / "out")
    written = {path.stem for path in (tmp_path / "out").iterdir()}
    assert written == {"a-b-overhead", "a-b-overhead-again", "tradeoff"}


def test_plot_refuses_an_unknown_figure_before_writing(allocbench, costs, tmp_path):
    words = ("plot", costs({"scudo": 2}), "--figure", "overheat", "-o", tmp_path / "out")
    assert "did you mean 'overhead'" in allocbench.refuses(*words)
    assert not (tmp_path / "out").exists()


def test_a_report_compiles_alone_and_in_a_paper(allocbench, costs, tmp_path, typeset):
    folder = costs({"guarder": 2}, failing=[("b", "guarder")])
    source = allocbench("report", folder, "--format", "latex").stdout
    (tmp_path / "tables.tex").write_text(source)
    alone, included = typeset(source), typeset(PAPER % "tables")
    for text in (alone, included):
        assert re.search(r"geomean +2\.00×", text)
        assert "timeout" in text
    assert "After." in included
    assert "it took too long" in alone


def test_any_text_stays_text(typeset):
    everything = "".join(map(chr, [*range(0x250), *range(0x370, 0x400), 0x2028, 0xDC80, 0x1F600]))
    pieces = [everything[start : start + 30] for start in range(0, len(everything), 30)]
    rows = [[Cell(text, text, "failed")] * 2 for text in (AWKWARD, "[1]", "*", *pieces)]
    table = Table(AWKWARD, [AWKWARD, "[x]"], rows, [rows[0]], caption=pieces[:4], command=AWKWARD)
    source = latex(table, notes=[everything, "[note]"])
    assert source.isascii()
    text = "".join(typeset(source).split())
    assert "\\input{/x}$a^b$&#%\N{TILDE OPERATOR}<|>--[" in text
    assert '*"[U+65E5][U+672C]"' in text
    assert "[note]" in text


def test_wide_and_long_tables_lose_no_cell(tmp_path, typeset):
    columns = ["benchmark", *(f"s2malloc:nearby={n},canary_bytes=8,guard=10" for n in range(24))]
    rows = [
        [Cell(f"row{row}"), *(Cell(f"r{row}c{n}x", "1.00–2.00") for n in range(24))]
        for row in range(150)
    ]
    prose = [[Cell("x" * 3000), Cell("WORD " * 600)]] * 8
    source = latex(Table("Wide", columns, rows), Table("Prose", ["a", "b"], prose, text_columns=2))
    (tmp_path / "tables.tex").write_text(source)
    for text in (typeset(source), typeset(PAPER % "tables")):
        assert len(set(re.findall(r"r\d+c\d+x", text))) == 150 * 24


def test_macros_give_a_paper_its_numbers_or_stop_it(allocbench, costs, tmp_path, typeset):
    allocbench("report", costs({"mine": 1.5}), "--format", "macros", "-o", "numbers.tex")
    paper = r"\documentclass{article}\input{numbers}\begin{document}%s\end{document}"
    assert "takes 1.50" in typeset(paper % r"takes \allocvalue{time}{geomean}{mine}")
    with pytest.raises((AssertionError, subprocess.CalledProcessError)):
        typeset(paper % r"takes \allocvalue{time}{geomean}{yours}")


def test_a_heading_is_broken_only_after_its_punctuation():
    text = latex(Table("t", ["x", "rampart:quarantine_kib=512"], [[Cell("a"), Cell("1")]]))
    assert r"rampart:\allowbreak{}quarantine\_\allowbreak{}kib=\allowbreak{}512" in text


def test_a_sweep_is_drawn_against_time_memory_and_protection(costs, protection):
    labels = [f"mine:depth={n}" for n in (1, 4, 16)]
    folders = [costs(dict(zip(labels, (1.1, 1.2, 1.4), strict=True)))]
    folders.append(protection({"glibc": 0} | dict(zip(labels, (2, 5, 9), strict=True))))
    scope = selecting.Scope(selecting.read(folders), [], [], None)
    (figure,) = plotting.figures(scope, plotting.PlotOptions(names=["effect"]))
    curves = {axes.get_title(): list(axes.lines[0].get_ydata()) for axes in make(figure).axes}
    assert curves == {
        "Time": pytest.approx([1.1, 1.2, 1.4]),
        "Peak memory": pytest.approx([1.1, 1.2, 1.4]),
        "Single bugs stopped": pytest.approx([0.2, 0.5, 0.9]),
    }


def test_a_figure_taller_than_the_page_leaves_room_for_its_caption(tmp_path, typeset):
    tall = Figure("tall", (PAGE, 14), lambda canvas: canvas.add_subplot(), "A title", "A caption.")
    make(tall).savefig(tmp_path / "tall.pdf")
    (tmp_path / "tall.tex").write_text(tex.figure(tall, tmp_path))
    assert "A title. A caption." in typeset(PAPER % "tall")
