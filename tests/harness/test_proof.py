"""No sample may carry one allocator's figures under another's name."""

import shutil
from pathlib import Path

import pytest

FORWARDER = Path(__file__).parent / "programs" / "forwarder.c"


@pytest.mark.parametrize("flags", [(), ("-no-pie", "-fno-pic")])
@pytest.mark.parametrize("footprint", [False, True])
def test_the_server_of_malloc_is_named(launch, program, forwarder, flags, footprint):
    for allocator, library in (("glibc", "libc.so.6"), (forwarder, "forwarder.so")):
        result = launch([program("caller.c", *flags)], allocator, footprint=footprint)
        assert result.failure() is None
        assert result.proof.served == [
            {"program": "caller", "malloc": library, "free": library, "new": ""}
        ]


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
    assert result.proof.served[0]["malloc"] == "libc.so.6"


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
