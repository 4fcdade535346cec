"""The notebooks, and the measured result set that they open with."""

import gzip
import json
import re
import shlex
import shutil
from pathlib import Path

import nbclient
import nbformat
import pytest

from allocbench import papers, store
from allocbench.allocators import catalogue

FOLDER = Path(__file__).parents[2] / "notebooks"
RESULTS = FOLDER / "results"


def images(notebook):
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    return sum("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.system
def test_the_notebooks_run_and_were_stored_with_their_figures():
    """They share a kernel, to import pandas once, and it forgets every name between them."""
    notebooks = {path.stem: nbformat.read(path, as_version=4) for path in FOLDER.glob("*.ipynb")}
    assert notebooks.keys() == {*papers.names(), "tutorial"}
    stored = {name: images(notebook) for name, notebook in notebooks.items()}
    cells = [
        cell
        for notebook in notebooks.values()
        for cell in (nbformat.v4.new_code_cell("%reset -f"), *notebook.cells)
    ]
    joined = nbformat.v4.new_notebook()
    joined.cells = cells
    nbclient.NotebookClient(joined, resources={"metadata": {"path": FOLDER}}).execute()
    for name, notebook in notebooks.items():
        assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
        assert images(notebook) == stored[name] > 0, name
        assert not re.search(r"Not measured:|without the presets|-0\.0%", nbformat.writes(notebook))
    for name in papers.names():
        source = "".join(cell.source for cell in notebooks[name].cells)
        shown = re.findall(r'study\["(.+?)"\]', source)
        assert shown == [exhibit.name for exhibit in papers.find(name).exhibits]


def test_the_shipped_results_are_small_whole_and_anonymous():
    files = [path for path in RESULTS.rglob("*") if path.is_file()]
    assert 0 < sum(path.stat().st_size for path in files) < 2_000_000
    for path in files:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert not re.search(rb"/(root|home|tmp|usr|opt|work)/", data), path
    for header in RESULTS.glob("*/run.json"):
        run = store.read(header.parent)
        assert len(run.samples) == len(run.plan.jobs)
        assert run.provenance.host.name == "shipped"


def test_the_overall_comparison_has_every_allocator():
    shipped = {e.name for e in catalogue.entries().values() if e.origin != "example"}
    (table,) = papers.load("overall", RESULTS)["tradeoff"].tables
    assert {row[0].text for row in table.rows} == shipped


def test_the_feature_table_follows_the_probes_and_not_the_paper():
    (table,) = papers.load("freeguard", RESULTS)["table 2"].tables
    rows = {
        row[0].text: {name: cell.text for name, cell in zip(table.columns, row, strict=True)}
        for row in table.rows
    }
    for feature in ("Guard pages", "Randomized allocation", "Delayed/randomized reuse"):
        assert rows[feature]["glibc, measured"] == "no"
        assert rows[feature]["freeguard-paper, measured"] == "yes"
    destroying = rows["Destroy-on-free"]
    assert destroying["FreeGuard, paper"] == "optional"
    assert destroying["freeguard-paper, measured"] == "no"
    assert destroying["freeguard-destroy, measured"] == "yes"
    assert rows["Over-provisioned allocation"]["freeguard-paper, measured"] == "–"


def test_a_study_lists_only_the_commands_that_were_run(tmp_path):
    shutil.copy(RESULTS / "reproduce.json", tmp_path)
    assert "allocbench run" not in papers.load("freeguard", tmp_path)._repr_markdown_()
    shutil.copytree(RESULTS / "services", tmp_path / "services")
    study = papers.load("freeguard", tmp_path)
    words = json.loads((RESULTS / "reproduce.json").read_text())["started"]["services"]["words"]
    (command,) = study.commands()
    assert command == shlex.join(["allocbench", *words, "--out", str(tmp_path / "services")])
    assert re.findall(r"^    (.*)", study._repr_markdown_(), re.MULTILINE) == [command]
