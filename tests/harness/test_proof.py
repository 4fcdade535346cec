"""No sample may carry one allocator's figures under another's name."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from allocbench.model.cost import Served

FORWARDER = Path(__file__).parent / "programs" / "forwarder.c"
PREFIXED = FORWARDER.with_name("prefixed.c")
SHARED = ("-shared", "-fPIC")


@pytest.mark.parametrize("flags", [(), ("-no-pie", "-fno-pic")])
@pytest.mark.parametrize("footprint", [False, True])
def test_the_server_of_malloc_is_named(launch, program, forwarder, flags, footprint):
    for allocator, library in (("glibc", "libc.so.6"), (forwarder, "forwarder.so")):
        result = launch([program("caller.c", *flags)], allocator, footprint=footprint)
        assert result.failure() is None
        assert result.proof.served == [Served("caller", library, library, "")]


@pytest.mark.parametrize("footprint", [False, True])
def test_a_static_program_fails(launch, program, forwarder, footprint):
    result = launch([program("caller.c", "-static")], forwarder, footprint=footprint)
    assert result.failure().status == "not-preloaded"


@pytest.mark.parametrize("visibility", ["default", "hidden"])
def test_a_built_in_allocator_fails(launch, program, visibility):
    failure = launch([program("caller.c", FORWARDER, f"-fvisibility={visibility}")]).failure()
    assert failure.status == "wrong-allocator"
    assert "built in" in failure.detail


@pytest.mark.parametrize(
    ("flag", "function"), [("-fvisibility=hidden", "malloc"), ("-DWITHOUT_FREE", "free")]
)
def test_a_library_that_does_not_export_both_fails(launch, program, flag, function):
    failure = launch(["true"], program("forwarder.c", "-shared", "-fPIC", flag)).failure()
    assert failure.status == "wrong-allocator"
    assert f"exports no {function}" in failure.detail


@pytest.mark.parametrize("script", ["env -i {0}; true", "exec env -u LD_PRELOAD {0}"])
def test_a_child_that_loses_the_preload_fails(launch, program, forwarder, script):
    argv = ["sh", "-c", script.format(program("caller.c"))]
    failure = launch(argv, forwarder, footprint=True).failure()
    assert failure.status == "not-preloaded"
    assert failure.detail.startswith(str(program("caller.c")))
    assert launch(argv, forwarder, footprint=True, exempt=["caller"]).failure() is None


def test_children_killed_as_they_start_are_no_false_alarm(launch, forwarder):
    script = "for i in $(seq 50); do sleep 9 & sleep 0; kill -9 $!; done; wait"
    assert launch(["sh", "-c", script], forwarder, footprint=True).failure() is None


def test_the_baseline_displaces_a_linked_jemalloc(launch, program, jemalloc):
    result = launch([program("caller.c", jemalloc)])
    assert result.failure() is None
    assert result.proof.served[0].malloc == "libc.so.6"


def test_operator_new_must_reach_the_allocator(launch, program, forwarder, jemalloc, require):
    require("c++", "g++")
    assert launch([program("caller.cc")], forwarder).failure() is None
    assert launch([program("caller.cc")], jemalloc).failure() is None
    failure = launch([program("caller.cc", jemalloc)], forwarder).failure()
    assert failure.status == "wrong-allocator"
    assert "operator new from libjemalloc" in failure.detail


@pytest.mark.parametrize("name", ["my libs/a.so", "a:b/é.so", "plain/with space.so", "$LIB/a.so"])
def test_any_path_can_be_preloaded(launch, forwarder, tmp_path, name):
    (tmp_path / name).parent.mkdir()
    shutil.copy(forwarder, tmp_path / name)
    assert launch(["true"], f"mine={tmp_path / name}").failure() is None


def test_inherited_tuning_is_dropped(launch, monkeypatch):
    for name in ("MALLOC_ARENA_MAX", "GLIBC_TUNABLES", "S2MALLOC_NEARBY", "KEEP_ME"):
        monkeypatch.setenv(name, "1")
    lines = launch(["env"], "tuned=glibc:env.MALLOC_TOP_PAD_=9").stdout.read_text().splitlines()
    assert {"KEEP_ME=1", "MALLOC_TOP_PAD_=9"} <= set(lines)
    assert not {"MALLOC_ARENA_MAX=1", "GLIBC_TUNABLES=1", "S2MALLOC_NEARBY=1"} & set(lines)


@pytest.mark.parametrize(
    ("flags", "family"),
    [
        (("-DALLOCATE=je_malloc",), "jemalloc"),
        (("-DALLOCATE=_rjem_mallocx",), "jemalloc"),
        (("-DALLOCATE=tc_malloc", "-s", "-rdynamic"), "tcmalloc"),
        (("-DALLOCATE=mi_malloc",), "mimalloc"),
        (("-DALLOCATE=renamed", "-s", '-DMESSAGE="mimalloc: warning: "'), "mimalloc"),
    ],
)
def test_a_prefixed_allocator_fails(launch, program, flags, family):
    failure = launch([program("caller.c", PREFIXED, *flags)]).failure()
    assert failure.status == "wrong-allocator"
    assert f"caller has {family} built in" in failure.detail


def test_the_unused_mimalloc_in_cpython_is_no_false_alarm(launch, program):
    flags = ("-DALLOCATE=mi_malloc", "-Wl,--defsym=PyMem_RawMalloc=main")
    assert launch([program("caller.c", PREFIXED, *flags)]).failure() is None


def test_a_crash_from_mixing_in_mallocx_is_explained(allocbench, program, tmp_path):
    library = program("prefixed.c", "-DALLOCATE=mallocx", *SHARED)
    mixer = program("prefixed.c", "-DALLOCATE=mallocx", "-DCALLER", library)
    shutil.copy(mixer, tmp_path / "redis-server")
    done = allocbench("run", "-a", "glibc", "--repeat", 1, "./redis-server", "crash", status=1)
    said = " ".join(done.stdout.split())
    assert "(wrong-allocator): redis-server calls jemalloc's mallocx" in said
    assert "make MALLOC=libc" in said


def test_prefixed_calls_that_are_served_or_harmless_pass(launch, program, jemalloc):
    allocates = program("prefixed.c", "-DALLOCATE=mallocx", "-DCALLER", jemalloc)
    assert launch([allocates], jemalloc).proof.failure is None
    assert launch([allocates]).proof.failure.status == "wrong-allocator"
    asks = program("prefixed.c", "-DALLOCATE=nallocx", "-DCALLER", jemalloc)
    assert launch([asks]).proof.failure is None


def test_a_library_with_its_own_allocator_is_noted(allocbench, program):
    library = program("prefixed.c", "-DALLOCATE=je_malloc", *SHARED)
    done = allocbench("run", "-a", "glibc", "--repeat", 1, program("opener.c"), "plain", library)
    assert "bypass the allocator: prefixed.so has jemalloc" in " ".join(done.stdout.split())


@pytest.mark.parametrize("bare", [False, True])
def test_a_deeply_bound_library_fails(launch, program, forwarder, bare):
    library = program("caller.c", *SHARED)
    opener = program("opener.c", f"-Wl,--enable-new-dtags,-rpath,{library.parent}")
    name = library.name if bare else library
    result = launch([opener, "deep", name], forwarder)
    assert result.stdout.read_text() == "found\n"  # the opener's own run path was searched
    assert result.failure().status == "wrong-allocator"
    assert "caller.so was opened with RTLD_DEEPBIND" in result.failure().detail
    assert launch([opener, "deep", name]).failure() is None
    assert launch([opener, "plain", name], forwarder).failure() is None
    assert launch([opener, "deep", name], forwarder, exempt=["caller.so"]).failure() is None


@pytest.mark.parametrize("name", ["absent.so", "/no/absent.so", "libc.so.6"])
def test_deep_binding_that_loads_nothing_is_no_false_alarm(launch, program, forwarder, name):
    assert launch([program("opener.c"), "deep", name], forwarder).failure() is None


def test_polling_finds_a_child_that_is_not_served(allocbench, launch, program, monkeypatch):
    monkeypatch.setenv("ALLOCBENCH_MEMORY_METHOD", "polled")
    flags = ("-a", "glibc", "--repeat", 1, "--")
    done = allocbench("run", *flags, "env", "-i", shutil.which("sleep"), 0.5, status=1)
    assert "not-preloaded" in done.stdout
    static = program("shapes.c", "-static")
    failure = launch(["sh", "-c", f"{static} helper; true"], footprint=True).failure()
    assert failure.detail.startswith(str(static))
    served = "for i in $(seq 30); do sleep 9 & (sleep 0.01; true); kill $!; done; wait"
    assert launch(["sh", "-c", served], footprint=True).failure() is None


@pytest.mark.system
@pytest.mark.parametrize("method", ["traced", "polled"])
def test_a_pid_namespace_is_served(allocbench, namespaces, method):
    command = (*namespaces, "-pf", "sh", "-c", "sleep 9 & sleep 0.1; kill -9 $!; wait")
    env = {"ALLOCBENCH_MEMORY_METHOD": method}
    done = allocbench("run", "-a", "glibc", "--repeat", 1, "--", *command, env=env)
    assert "SIGKILL" not in done.stdout


@pytest.mark.system
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")
def test_a_change_of_user_is_served(allocbench, require, program):
    setpriv = (require("setpriv", "util-linux"), "--reuid=65534", "--regid=65534", "--clear-groups")
    with tempfile.TemporaryDirectory(dir="/tmp") as public:
        Path(public).chmod(0o755)
        busy = shutil.copy(program("overflower.c"), public)
        env = {"ALLOCBENCH_CACHE": public, "TMPDIR": public}
        done = allocbench("run", "-a", "glibc", "--repeat", 1, "--", *setpriv, busy, env=env)
    assert "hardly calls malloc" not in done.stdout


def test_a_suites_own_preload_is_kept(allocbench, program, forwarder, tmp_path):
    helper = program("prefixed.c", "-DALLOCATE=helper", *SHARED)
    (tmp_path / "suite.toml").write_text(
        "".join(
            f'[benchmarks.{name}]\ncommand = "grep -q {library.name} /proc/self/maps"\n'
            f'env = {{ LD_PRELOAD = "{library}" }}\n'
            for name, library in (("helper", helper), ("rival", forwarder))
        )
    )
    flags = ("--suite", "./suite.toml", "--repeat", 1, "--out", "r")
    done = allocbench("run", "-a", "glibc", *flags, status=1)
    found = {(row["benchmark"], row["status"]) for row in allocbench.rows("r")}
    assert found - {("geomean", "ok")} == {("helper", "ok"), ("rival", "wrong-allocator")}
    assert "preloaded ahead of" in " ".join(done.stdout.split())
