"""The optional parts of the plugin interface, as plugins outside the tree use them."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

HOOKS = Path(__file__).parent / "hooks"
EXAMPLE = Path(__file__).parents[2] / "allocators/example"
CTYPES = "from ctypes import *; c = CDLL(None); c.malloc.restype = c_void_p\n"


def run(library, *command, **variables):
    env = {"LD_PRELOAD": str(library), **variables}
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)


def python(library, script, **variables):
    """Run a script in which `c` is the process's C functions."""
    return run(library, sys.executable, "-S", "-c", CTYPES + script, **variables)


def counters_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def hooks(library, target, tmp_path_factory):
    """A plugin outside the tree, in a folder with an awkward name."""
    folder = tmp_path_factory.getbasetemp() / "my plugins [é]"
    shutil.copytree(HOOKS, folder, dirs_exist_ok=True)
    return library("hooks", ALLOCBENCH_PLUGINS=folder, **target.cmake)


def test_plugin_classifies_its_own_faults_only(heap, hooks):
    h = heap("hooks", path=hooks)
    block = h.malloc(10)
    h.free(block)
    stop = h.death("peek", block + 3)
    assert (stop.kind, stop.address) == ("use after free", block + 3)
    assert heap("hooks", path=hooks).death("peek", 8).status == -signal.SIGSEGV


def test_hooks_run_and_counters_form_a_series(heap, hooks, tmp_path):
    h = heap("hooks", path=hooks, env={"ALLOCBENCH_COUNTERS": tmp_path / "counters"})
    with h.thread():
        h.free(h.malloc(10))
    with h.child():
        pass
    h.finish()
    *earlier, child, parent = counters_in(tmp_path / "counters")
    assert earlier
    assert not any(point["final"] for point in earlier)
    assert earlier[0]["time_ns"] < child["time_ns"] < parent["time_ns"]
    assert (child["final"], parent["final"], parent["pid"]) == (True, True, h.process.pid)
    hooks_run = ["thread_starts", "thread_exits", "forks_prepared", "forks_as_parent"]
    hooks_run += ["forks_as_child", "exits"]
    assert [parent["counters"][name] for name in hooks_run] == [2, 1, 1, 1, 0, 1]
    assert [child["counters"][name] for name in hooks_run] == [0, 0, 0, 0, 1, 1]


@pytest.mark.native
def test_plugin_exports_a_symbol_and_is_told_the_size_on_free(hooks, tmp_path):
    script = "c.free_sized(c_void_p(c.malloc(77)), c_size_t(77)); print(c.hooks_bytes_used() > 0)"
    file = tmp_path / "counters"
    done = python(hooks, script, ALLOCBENCH_COUNTERS=str(file))
    assert done.stdout == "True\n"
    assert counters_in(file)[-1]["counters"]["sized_bytes"] == 77


@pytest.mark.native
@pytest.mark.parametrize(("size", "room"), [(110_000, 165_000), (200_000, 0), (50_000, 0)])
def test_room_is_asked_for_only_after_a_small_step(heap, hooks, tmp_path, size, room):
    h = heap("hooks", path=hooks, env={"ALLOCBENCH_COUNTERS": tmp_path / "counters"})
    h.realloc(h.malloc(80_000), size)
    h.finish()
    assert counters_in(tmp_path / "counters")[-1]["counters"]["room_asked_for"] == room


@pytest.mark.native
def test_every_statistics_call_shows_the_plugins_figures(hooks):
    script = """
for call, kind in ((c.mallinfo2, c_size_t), (c.mallinfo, c_int)):
    call.restype = type("Info", (Structure,), {"_fields_": [("all", kind * 10)]})
    print(*call().all, flush=True)
c.malloc_stats()
stdout = c_void_p.in_dll(c, "stdout")
assert (c.malloc_info(1, stdout), c.malloc_info(0, stdout)) == (-1, 0)
"""
    done = python(hooks, script)
    wide, narrow, xml = done.stdout.split("\n", 2)
    assert wide == f"1200 0 0 3 {2**32} 0 0 1000 200 0"
    assert narrow == f"1200 0 0 3 {2**31 - 1} 0 0 1000 200 0"
    sizes = {element.get("type"): element.get("size") for element in ElementTree.fromstring(xml)}
    assert sizes == {"rest": "200", "mmap": str(2**32), "current": "1200"}
    assert done.stderr.split()[-1] == str(2**32 + 1000)


@pytest.mark.native
def test_malloc_trim_gives_the_plugins_answer(hooks):
    assert python(hooks, "print(c.malloc_trim(0), c.malloc_trim(0))").stdout == "1 0\n"


def test_a_region_for_each_of_many_size_classes_fits(heap, hooks):
    assert heap("hooks", path=hooks, regions=100).malloc(10)


@pytest.mark.native
@pytest.mark.parametrize("call", ["atfork", "popen"])
def test_fork_does_not_deadlock_with_libc(hooks, program, call):
    done = run(hooks, program("fork_order.c"), call, HOOKS_FORK_PAUSE_MS="100")
    assert done.returncode == 0


@pytest.mark.parametrize("options", ["", ":guard_method=mprotect,guard_budget=1"])
@pytest.mark.system
def test_sealed_pages_survive_the_loss_of_markers(allocbench, options):
    cases = ["sandbox_keeps_guards", "mlockall_keeps_guards", "locked_blocks"]
    chosen = [word for case in cases for word in ("-b", case)]
    allocbench("check", "-a", f"ours={HOOKS / 'sealing'}{options}", *chosen, "--out", "out")
    rows = [row for row in allocbench.rows("out") if row["verdict"] != "skipped"]
    seen = {row["case"]: row["observed"] for row in rows if row["allocator"] == "ours"}
    assert seen.pop("locked_blocks") == "every block from calloc was zero"
    assert all("still unreadable" in text for text in seen.values())


# Presets


@pytest.mark.native
@pytest.mark.parametrize(
    ("variables", "settings"),
    [
        ({"HOOKS_PRESET": "default"}, 0),
        ({"HOOKS_PRESET": "calm"}, 72),
        ({"HOOKS_PRESET": "calm", "HOOKS_COLOUR": "green"}, 71),
        ({"HOOKS_COLOUR": "red", "HOOKS_PRESET": "calm"}, 70),
    ],
)
def test_variables_win_over_a_preset_in_any_order(hooks, variables, settings):
    assert python(hooks, "print(c.hooks_settings())", **variables).stdout == f"{settings}\n"


@pytest.mark.native
def test_unknown_preset_is_refused(hooks, allocbench):
    done = run(hooks, "/bin/true", HOOKS_PRESET="clam")
    assert done.returncode == 2
    assert done.stderr == "allocbench: hooks: HOOKS_PRESET=clam: expected one of default|calm\n"
    assert "did you mean 'calm'" in allocbench.refuses("path", f"{HOOKS}:preset=clam")
    assert "example has no presets" in allocbench.refuses("path", "example:preset=calm")


@pytest.mark.system
def test_a_run_records_the_values_that_its_preset_set(allocbench, tmp_path):
    allocbench("check", "-a", f"{HOOKS}:colour=green,preset=calm", "-b", "free_null", "--out", "o")
    stored = json.loads((tmp_path / "o/run.json").read_text())["plan"]["allocators"][-1]
    assert stored["env"] == {"HOOKS_COLOUR": "green", "HOOKS_PRESET": "calm"}
    assert (stored["options"]["colour"], stored["options"]["fork_pause_ms"]) == ("green", "7")


def test_shipped_presets_are_listed_and_start(allocbench, library):
    table = allocbench("list", "allocators").stdout
    listed = json.loads(allocbench("list", "allocators", "--json").stdout)
    presets = [(entry["name"], each["name"]) for entry in listed for each in entry["presets"]]
    assert presets
    for name, preset in presets:
        assert f"{name}:preset={preset}" in table
        assert run(library(name), "/bin/true", **{f"{name.upper()}_PRESET": preset}).returncode == 0


@pytest.fixture
def plugin_with(tmp_path):
    """plugin_with(code=, options=) is a copy of the example with that text added."""

    def make(code="", options=""):
        folder = shutil.copytree(EXAMPLE, tmp_path / "mine")
        for name, text in (("example.c", code), ("options.def", options)):
            (folder / name).write_text((folder / name).read_text() + text + "\n")
        return folder

    return make


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ('AB_PRESET(p, "canery=0", "m")', "did you mean 'canary'"),
        ('AB_PRESET(p, "canary=2", "m")', "cannot be '2'"),
        ('AB_PRESET(default, "canary=0", "m")', "already exists"),
        ('AB_PRESET(p, "", "m") AB_PRESET(p, "", "m")', "already exists"),
        ('AB_PRESET(p, "", "m") AB_OPTION(preset, 0, 0, 1, "m")', "also called preset"),
    ],
)
def test_bad_preset_is_refused_with_its_line(allocbench, plugin_with, options, complaint):
    message = allocbench.refuses("path", plugin_with(options=options))
    assert "options.def:2: preset" in message
    assert complaint in message


def test_a_plugins_own_names_keep_working(allocbench, plugin_with):
    code = """
int ab_plugin_exits(void) { return (int)ab_options.preset; }
int ab_plugin_spare_helper(void) { return 0; }
AB_EXPORT int malloc_trim(size_t pad) { return ab_plugin_exits() + (int)pad; }
"""
    folder = plugin_with(code, 'AB_OPTION(preset, 0, 0, 9, "an ordinary option")')
    library = allocbench("path", f"{folder}:preset=5").stdout.strip()
    assert python(library, "print(c.malloc_trim(1))", EXAMPLE_PRESET="5").stdout == "6\n"


# Misspelt hooks


def test_misspelt_hook_stops_the_build(allocbench, plugin_with):
    done = allocbench("path", plugin_with("void ab_plugin_exot(void) {}"), status=2)
    assert "ab_plugin_exot is not a hook" in done.stderr
    assert "did you mean ab_plugin_exit?" in done.stderr


@pytest.mark.parametrize(
    ("code", "meant"),
    [
        ("void *ab_plugin_resise(void *block, size_t size) { return 0; }", "resize"),
        ("void ab_plugin_fork_chlid(void);\nvoid\nab_plugin_fork_chlid(void)\n{}", "fork_child"),
        ("static void ab_plugn_exit(void) {} /* calls ab_plugn_exit() */", "exit"),
        ("#define U __attribute__((unused))\nvoid ab_plugin_on_exit(U int code) {}", "exit"),
        ("void *ab_plugin_realloc(void *block, size_t size) { return 0; }", "resize"),
        ("__attribute__((unused)) void ab_plugin_exi(void) {}", None),
        ("AB_EXPORT int ab_plugin_thread_total(void) { return 1; }", None),
        ("void ab_plugin_exi(void) {}\nvoid (*table[])(void) = {ab_plugin_exi};", None),
    ],
)
def test_which_names_count_as_misspelt(plugin_with, code, meant):
    cmake = shutil.which("cmake", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    script = EXAMPLE.parent / "cmake/check_hooks.cmake"
    command = [cmake, f"-DFOLDER={plugin_with(code)}", "-P", script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode != 0) == bool(meant), done.stderr
    assert not meant or f"ab_plugin_{meant}" in done.stderr.partition("did you mean")[2]
