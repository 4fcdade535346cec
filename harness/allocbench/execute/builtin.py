"""Recognises an allocator that a program reaches under other names than malloc.

No preload can replace such an allocator, whether it is compiled in or comes from a library.
"""

import functools
from dataclasses import dataclass
from pathlib import Path

from allocbench.base import elf, paths


@dataclass(frozen=True)
class _Family:
    name: str
    functions: tuple[str, ...]  # those that allocate; one that only asks, like nallocx, is harmless
    text: bytes = b""  # a message that gives it away when its symbols are stripped or renamed


_FAMILIES = (
    _Family(
        "jemalloc",
        ("je_malloc", "je_mallocx", "_rjem_malloc", "_rjem_mallocx", "mallocx"),
        b"<jemalloc>: Conf string ends with",
    ),
    _Family("tcmalloc", ("tc_malloc", "tc_calloc", "tc_new"), b"tcmalloc: allocation failed"),
    _Family(
        "mimalloc",
        ("mi_malloc", "mi_malloc_aligned", "mi_malloc_small", "mi_heap_malloc", "mi_new"),
        b"mimalloc: warning: ",
    ),
    _Family("snmalloc", ("sn_malloc", "sn_rust_alloc")),
    _Family("rpmalloc", ("rpmalloc",)),
    _Family("TBB's allocator", ("scalable_malloc", "scalable_aligned_malloc")),
)
# CPython 3.13 and later carry mimalloc, but by default only a free-threaded build uses it.
_CPYTHON, _FREE_THREADED = "PyMem_RawMalloc", "_Py_MergeZeroLocalRefcount"
_NAMES = frozenset(
    {"malloc", _CPYTHON, _FREE_THREADED, *(name for f in _FAMILIES for name in f.functions)}
)
_RUST = "build it without its #[global_allocator], or without the Cargo feature that sets one"


@dataclass(frozen=True)
class Rival:
    family: str
    imported: frozenset[str]  # the functions that it takes from a library; none if it is built in
    remedy: str

    def __str__(self) -> str:
        if self.imported:
            return f"calls {self.family}'s {min(self.imported)}"
        return f"has {self.family} built in"


def _remedy(path: Path) -> str:
    if path.name.startswith(("redis-", "valkey-", "keydb-")):
        return "build it with `make MALLOC=libc`, and put that build first on PATH"
    if elf.has_text(path, b"/rustc/"):
        return _RUST
    return "build it with the system's malloc, which its own build options usually offer"


@functools.lru_cache(maxsize=4096)
def _inspect(path: Path, signature: object) -> tuple[bool, Rival | None]:
    symbols = elf.symbols(path, _NAMES)
    dormant = _CPYTHON in symbols.defined and _FREE_THREADED not in symbols.defined
    own_malloc = "malloc" in symbols.defined
    for family in _FAMILIES:
        if dormant and family.name == "mimalloc":
            continue
        if symbols.defined.intersection(family.functions) or (
            family.text and elf.has_text(path, family.text)
        ):
            return own_malloc, Rival(family.name, frozenset(), _remedy(path))
        if imported := symbols.imported.intersection(family.functions):
            return own_malloc, Rival(family.name, imported, _remedy(path))
    return own_malloc, None


def defines_malloc(path: Path) -> bool:
    """Whether the file has a malloc of its own, exported or not."""
    return _inspect(path, paths.signature(path))[0]


def rival(path: Path, library: Path) -> Rival | None:
    """Return the allocator that this file uses in spite of a preload of `library`, if any."""
    found = _inspect(path, paths.signature(path))[1]
    if found and found.imported and elf.symbols(library, found.imported).defined == found.imported:
        return None
    return found
