"""The guard method that is recorded is the one in use, not the one that was asked for."""

import mmap
from pathlib import Path

import pytest

GUARD_INSTALL = 102


def kernel_has_markers():
    with mmap.mmap(-1, mmap.PAGESIZE, flags=mmap.MAP_PRIVATE) as page:
        try:
            page.madvise(GUARD_INSTALL)
        except OSError:
            return False
    return True


@pytest.mark.system
def test_the_method_in_use_is_recorded_and_shown(protect, allocbench, compile_c, monkeypatch):
    def methods():
        allocators = ["auto=guarder", "told=guarder:guard_method=mprotect"]
        rows = protect(allocators, ["double_free"], "--sizes=40", "--trials=1")
        return [row["guard_method"] for row in rows]

    assert methods() == ["", "markers" if kernel_has_markers() else "mprotect", "mprotect"]
    old_kernel = compile_c(Path(__file__).with_name("without_markers.c"))
    monkeypatch.setattr(allocbench, "command", [old_kernel, *allocbench.command])
    assert methods() == ["", "mprotect", "mprotect"]
    assert "Guard method in use: mprotect for auto, told." in protect.stdout
