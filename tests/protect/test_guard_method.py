"""The guard method that is recorded is the one in use, not the one that was asked for."""

import mmap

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
def test_the_method_in_use_is_recorded_and_shown(protect, compile_c, tmp_path):
    source = tmp_path / "old_kernel.c"
    source.write_text(
        f"""
        #include <errno.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int madvise(void *start, size_t size, int advice) {{
            errno = EINVAL;
            return advice == {GUARD_INSTALL} ? -1 : syscall(SYS_madvise, start, size, advice);
        }}
        """
    )
    refusing = compile_c(source, "-shared", "-fPIC")
    allocators = ["auto=guarder", "told=guarder:guard_method=mprotect"]
    allocators.append(f"refused=guarder:env.LD_PRELOAD={refusing}")
    rows = protect(allocators, ["double_free"], "--sizes=40", "--trials=1")
    assert {row["allocator"]: row["guard_method"] for row in rows} == {
        "glibc": "",
        "auto": "markers" if kernel_has_markers() else "mprotect",
        "told": "mprotect",
        "refused": "mprotect",
    }
    assert "told, refused." in protect.stdout.partition("Guard method in use:")[2]
