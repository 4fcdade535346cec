"""What `reproduce` decides to run, without running it."""

import shutil

import click
import pytest

from allocbench import UserError, papers
from allocbench.cli import cli
from allocbench.papers import budgeting, choosing, record, running
from allocbench.papers.running import Reproduction

# These plan experiments on sqlite3, perl and lua, which are left out where those are missing.
needs_apps = pytest.mark.system


@pytest.fixture(autouse=True)
def no_trees(monkeypatch):
    for name in ("PARSECDIR", "SPEC", "MIMALLOC_BENCH_DIR"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def plan(tmp_path):
    def make(names, budget=600, **more):
        work = Reproduction(record.Record(names, **more), tmp_path / "out", budget)
        return work, {name: (entry, seconds) for name, entry, seconds in work.rehearse()}

    return make


def given(entry, flag):
    return [
        value for name, value in zip(entry.words, entry.words[1:], strict=False) if name == flag
    ]


@pytest.fixture
def parsec(tmp_path):
    """A tree in which only swaptions is built, with `true` for its program."""
    package = tmp_path / "my parsec" / "pkgs" / "apps" / "swaptions"
    for folder in ("inst/any-linux.gcc/bin", "parsec"):
        (package / folder).mkdir(parents=True)
    shutil.copy(shutil.which("true"), package / "inst/any-linux.gcc/bin/swaptions")
    (package / "inst/any-linux.gcc/build-info").write_text("CFLAGS: -O3\n")
    for size in ("simsmall", "simlarge"):
        runconf = 'run_exec="bin/swaptions"\nrun_args="-ns 64 -nt ${NTHREADS}"\n'
        (package / "parsec" / f"{size}.runconf").write_text(runconf)
    return tmp_path / "my parsec"


def test_every_command_is_one_that_allocbench_takes(plan):
    work, planned = plan(papers.names(), 3600)
    for entry, _ in planned.values():
        assert not [note for note in entry.notes if note.startswith("Without")]
        command, words = cli, entry.words
        while isinstance(command, click.Group):
            command, words = command.get_command(None, words[0]), words[1:]
        command.make_context("test", words, **cli.context_settings)
    assert not [why for why in work.record.left_out.values() if "budget" in why]


@pytest.mark.parametrize(
    "budget", [200, *(pytest.param(n, marks=pytest.mark.full) for n in (20, 1080, 36000))]
)
def test_the_plan_fits_its_budget_and_accounts_for_everything(plan, budget):
    work, planned = plan(papers.names(), budget)
    assert 0.5 * budget < sum(seconds for _, seconds in planned.values()) <= 1.02 * budget
    experiments = [e for name in papers.names() for e in papers.find(name).experiments]
    wanted = {e.folder(e.workloads[-1]) for e in experiments}
    assert planned.keys() | work.record.left_out.keys() == wanted
    assert not planned.keys() & work.record.left_out.keys()


@needs_apps
def test_a_larger_budget_buys_larger_inputs(plan):
    sizes = [plan(["metalloc"], budget)[1]["apps-metalloc"][0].size for budget in (15, 60, 7200)]
    assert sizes == ["test", "brief", "large"]


@needs_apps
def test_papers_share_a_run_and_the_users_allocator_joins_only_comparisons(plan):
    _, planned = plan(
        ["freeguard", "s2malloc"], 3600, machine=choosing.Machine({}, None, ["example"])
    )
    presets = {f"{name}-paper={name}:preset=paper" for name in ("freeguard", "s2malloc")}
    assert {*presets, "example"} <= set(given(planned["apps"][0], "-a"))
    assert "example" not in given(planned["apps-s2malloc"][0], "-a")
    assert planned["apps-profile"][0].size == planned["apps"][0].size


def test_each_paper_runs_its_allocators_as_published():
    for name in set(papers.names()) - {"overall"}:
        for text in (a for e in papers.find(name).experiments for a in e.allocators):
            assert "paper" in text.partition(":preset=")[2].partition(",")[0], text


def test_a_tree_is_used_when_given_and_its_absence_explained(plan, parsec):
    entry, _ = plan(["freeguard"])[1]["apps"]
    assert entry.swaps[0] == "The apps suite in place of PARSEC: no PARSEC tree was given"

    _, planned = plan(["freeguard"], 10**6, machine=choosing.Machine(choosing.trees([parsec])))
    entry, _ = planned["parsec"]
    assert "pbzip2" in planned["apps"][0].swaps[0]
    assert given(entry, "--suite-dir") == [str(parsec)]
    assert not entry.swaps
    assert any("canneal" in note and "not built" in note for note in entry.notes)


def test_inputs_that_a_tree_lacks_are_generated_on_request(plan, parsec, allocbench):
    package = parsec / "pkgs" / "apps" / "blackscholes"
    shutil.copytree(package.with_name("swaptions"), package)
    programs = package / "inst/any-linux.gcc/bin"
    (programs / "swaptions").rename(programs / "blackscholes")
    runconf = 'run_exec="bin/blackscholes"\nrun_args="${NTHREADS} in_4K.txt prices.txt"\n'
    (package / "parsec" / "simsmall.runconf").write_text(runconf)

    def entry(**choice):
        machine = choosing.Machine(choosing.trees([parsec]), **choice)
        return plan(["overall"], 10**4, machine=machine)[1]["parsec"][0]

    assert any("blackscholes" in note for note in entry().notes)
    generating = entry(generate_inputs=True)
    assert "--generate-inputs" in generating.words
    assert not any("blackscholes" in note for note in generating.notes)
    assert "needs a PARSEC tree" in allocbench.refuses("reproduce", "overall", "--generate-inputs")


def test_a_missing_server_is_left_out_with_its_package(plan, monkeypatch):
    monkeypatch.setattr("allocbench.base.target.which", lambda *_, **__: None)
    work, planned = plan(["s2malloc"])
    assert "redis-server" in work.record.left_out["redis"]
    assert "redis" not in planned


@needs_apps
def test_what_does_not_fit_is_named_with_what_it_needs(plan):
    work, _ = plan(["metalloc"], 600)
    needed = budgeting.least(work.tasks[0])
    work, planned = plan(["metalloc"], needed - 1)
    assert "apps-metalloc" not in planned
    assert f"{needed:.0f} s" in work.record.left_out["apps-metalloc"]


@needs_apps
def test_time_that_an_experiment_saves_goes_to_one_that_did_not_fit(plan, monkeypatch):
    everything, _ = plan(["metalloc"], 600)
    work, planned = plan(["metalloc"], 0.99 * sum(map(budgeting.least, everything.tasks)))
    assert len(planned) == len(everything.tasks) - 1
    started = []
    monkeypatch.setattr(running, "_perform", lambda words, *_: started.append(words[-1]) or 0)
    work.carry_out(print)
    assert sorted(started) == sorted(str(work.folder / task.name) for task in everything.tasks)


def test_bad_input_is_refused_by_name(plan, tmp_path):
    with pytest.raises(UserError, match="did you mean 'probes'"):
        plan(["freeguard"], only=["probe"])
    with pytest.raises(UserError, match="is none of parsec"):
        choosing.trees([tmp_path])
    with pytest.raises(UserError, match="did you mean 'freeguard'"):
        papers.find("freegard")
    (tmp_path / record.NAME).write_text('{"format": 1}')
    with pytest.raises(UserError, match=r"reproduce\.json: damaged"):
        record.read(tmp_path)
