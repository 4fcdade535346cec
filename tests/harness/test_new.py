"""`allocbench new` gives a plugin that works at once, and never costs the user a file."""

from pathlib import Path

import pytest

from allocbench import UserError
from allocbench.allocators import scaffold

SOME_CASES = ("-b", "size_max", "-b", "requested_alignment", "-b", "shadow_model_threads")


@pytest.mark.parametrize(
    "cases", [SOME_CASES, pytest.param((), marks=pytest.mark.full)], ids=["some", "all"]
)
def test_a_new_plugin_passes_check_by_the_command_shown(allocbench, cases):
    said = allocbench("new", "my_heap2", "--dir", "mes idées").stdout
    assert "allocbench check -a './mes idées/my_heap2'" in said
    allocbench("check", "-a", "./mes idées/my_heap2", *cases, "--timeout", 600, "--out", "out")
    verdicts = {row["verdict"] for row in allocbench.rows("out") if row["allocator"] == "my_heap2"}
    assert verdicts - {"recorded", "skipped"} == {"pass"}


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        *((name, "lower-case") for name in ("", "Mine", "my-heap", "2x", "é", "a b", "a\n", "..")),
        ("x" * 41, "up to 40"),
        ("../mine", "--dir"),
        *((name, "already an allocator") for name in ("glibc", "guarder", "example", "jemalloc")),
        *((name, "reserved") for name in ("all", "control", "clean", "c")),
    ],
)
def test_a_bad_name_makes_nothing(tmp_path, name, reason):
    with pytest.raises(UserError, match=reason):
        scaffold.create(name, tmp_path / "parent")
    assert not list(tmp_path.iterdir())


def test_what_exists_is_left_alone(allocbench, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/mine.c").write_text("my work")
    (tmp_path / "file").write_text("my notes")
    (tmp_path / "link").symlink_to("nowhere")
    before = sorted(tmp_path.rglob("*"))
    for name in ("mine", "file", "link"):
        assert f"{name} already exists" in allocbench.refuses("new", name)
    assert "not a folder" in allocbench.refuses("new", "other", "--dir", "file")
    assert "';'" in allocbench.refuses("new", "other", "--dir", "a;b")
    assert sorted(tmp_path.rglob("*")) == before
    assert (tmp_path / "mine/mine.c").read_text() == "my work"
    assert (tmp_path / "file").read_text() == "my notes"


def test_a_full_disk_leaves_no_half_of_a_plugin(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_text", full)
    with pytest.raises(OSError, match="No space"):
        scaffold.create("mine", tmp_path)
    assert not list(tmp_path.iterdir())
