"""Finds the cases of a built Juliet tree: bin/CWE416/bad/NAME-bad, and its twin under good/."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from allocbench.base import elf, paths
from allocbench.base.errors import UserError
from allocbench.model.protect import Part, ProbeCase


@dataclass(frozen=True)
class Weakness:
    title: str
    errors: tuple[str, ...]  # the kinds of Memcheck's errors that confirm it


WEAKNESSES = {
    "CWE122": Weakness("overflow", ("write out of bounds",)),
    "CWE124": Weakness("underwrite", ("write out of bounds",)),
    "CWE126": Weakness("over-read", ("read out of bounds",)),
    "CWE127": Weakness("under-read", ("read out of bounds",)),
    "CWE415": Weakness("double free", ("double free",)),
    "CWE416": Weakness("use after free", ("read after free", "write after free")),
    "CWE590": Weakness("free outside the heap", ("invalid free",)),
    "CWE761": Weakness("free inside a block", ("invalid free",)),
    "CWE762": Weakness("mismatched free", ("MismatchedFree",)),
}
_FLOW = re.compile(r"_\d\d$")
_BAD_PROGRAM = re.compile(r"CWE\d+_.+_\d\d-bad")
# What a case's name says about where its input comes from.
_SOCKET = re.compile("socket", re.IGNORECASE)
_OUTSIDE_INPUT = re.compile(r"__(.*_)?(file|environment)_")


def functional_variant(name: str) -> str:
    """Return what a case has in common with its copies that differ only in control or data flow."""
    return _FLOW.sub("", name)


def twin_of(bad: Path) -> Path:
    return bad.parents[1] / "good" / f"{bad.name.removesuffix('-bad')}-good"


def is_tree(folder: Path) -> bool:
    return any(paths.expand(folder).glob("bin/CWE*/bad"))


def _bad_programs(root: Path) -> Iterator[tuple[str, Path]]:
    for cwe in WEAKNESSES:
        for path in sorted(root.glob(f"bin/{cwe}/bad/{cwe}_*")):
            if _BAD_PROGRAM.fullmatch(path.name):
                yield cwe, path


def _is_program(path: Path, arch: str) -> bool:
    header = elf.inspect(path) if path.is_file() and os.access(path, os.X_OK) else None
    if header and header.arch != arch:
        raise UserError(f"{path} is not built for {arch}")
    return header is not None


def _objection(bad: Path, arch: str) -> str:
    if _SOCKET.search(bad.name):
        return "that use a socket"
    if _OUTSIDE_INPUT.search(bad.name):  # valgrind's verdict would hold only until that changed
        return "that read a fixed file or variable"
    if not _is_program(bad, arch) or not _is_program(twin_of(bad), arch):
        return "whose bad or good program is not built"
    return ""


def find(tree: Path, arch: str) -> tuple[dict[str, ProbeCase], list[tuple[str, str]]]:
    """Return the cases that may be run, and the CWE of each other case with the reason."""
    root = paths.expand(tree).resolve()
    cases, left_out = {}, []
    for cwe, bad in _bad_programs(root):
        if objection := _objection(bad, arch):
            left_out.append((cwe, objection))
        else:
            case = ProbeCase(Part.JULIET, cwe, "", paths.portable(bad))
            cases[bad.name.removesuffix("-bad")] = case
    if not cases:
        raise UserError(
            f"{root} holds no Juliet cases that can be run; --suite-dir takes the root of a tree "
            f"with bin/CWEnnn/bad and bin/CWEnnn/good built for any of {', '.join(WEAKNESSES)}"
        )
    return cases, left_out
