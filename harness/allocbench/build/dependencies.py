"""Asks the compiler and the linker which files a build read."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from allocbench.build import toolchain

TRACE_LINKING = "-Wl,--trace"
# A word of a make rule, in which a backslash protects a space or a hash.
_WORD = re.compile(r"(?:\\[ #]|\S)+")
# GNU ld, gold and lld write an archive's member as `(ARCHIVE)MEMBER` or as `ARCHIVE(MEMBER)`.
_LINKED = re.compile(r"^\(?(.+?\.[ao])(?:$|[()])", re.MULTILINE)


def headers(compiler: Sequence[str], sources: Sequence[Path], flags: Sequence[str]) -> list[Path]:
    """Return every file that the preprocessor opens for these sources."""
    rules = toolchain.run([*compiler, *sources, *flags, "-w", "-M"], "listing the headers")
    words = (re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in _WORD.findall(rules))
    return list(map(Path, words))


def linked(output: str) -> list[Path]:
    """Return the static libraries and objects that a link with TRACE_LINKING printed."""
    return list(map(Path, _LINKED.findall(output)))


def searchable(flags: Iterable[str]) -> list[list[str]]:
    """List the folders that -I and -L name. A new file there can hide one that a build used."""
    joined = re.sub(r"(^|\0)(-[IL])\0", r"\1\2", "\0".join(flags)).split("\0")
    folders = (Path(flag[2:]) for flag in joined if flag.startswith(("-I", "-L")))
    return [sorted(p.name for p in folder.glob("*.[ahs]*")) for folder in folders]
