"""Follows the files that a benchmark's commands name, so that an edited input is noticed.

A command line does not say which files it reads and which it writes. Each sample therefore records
what every named file held, or that it was written meanwhile. A file that several samples wrote is
an output, and is ignored.
"""

import os
import re
import shlex
import stat
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from allocbench.base import elf, paths, target
from allocbench.build import cache
from allocbench.model.cost import CostRun, CostSample, NamedFile

_DIGITS = 16
# These split a word such as `--in=a.txt`, or a shell's whole command line, into possible names.
_SEPARATORS = re.compile(r"[\s=,:;|&<>()@'\"]+")
_PSEUDO_FOLDERS = (Path("/proc"), Path("/sys"))


def _digest(path: Path) -> str:
    return cache.sha256(path)[:_DIGITS]


def _names(word: str) -> Iterator[str]:
    yield from (word, word.partition("=")[2], *_SEPARATORS.split(word))
    with suppress(ValueError):
        yield from shlex.split(word)


def _version(path: Path) -> tuple[int, ...] | None:
    """Return something that changes whenever a readable, regular file is written."""
    with suppress(OSError, ValueError):
        if stat.S_ISREG((info := path.stat()).st_mode) and os.access(path, os.R_OK):
            return info.st_ino, info.st_size, info.st_mtime_ns
    return None


@contextmanager
def recorded(sample: CostSample, words: Iterable[str], cwd: Path, scratch: Path) -> Iterator[None]:
    """Add to the sample the files that these words name, other than those in its scratch folder."""
    named = dict.fromkeys(cwd / name for word in words for name in _names(word) if name)
    before = {
        path: (version, _digest(path))
        for path in named
        if (version := _version(path))
        and {scratch.resolve(), *_PSEUDO_FOLDERS}.isdisjoint(path.resolve().parents)
    }
    yield
    sample.inputs = tuple(
        NamedFile(
            name := paths.portable(path),
            digest if _version(path) == version else "",
            program=paths.locate(name) != Path(name) or elf.inspect(path) is not None,
        )
        for path, (version, digest) in before.items()
    )


def first_versions(run: CostRun) -> dict[str, dict[str, NamedFile]]:
    """Return each case's input files by path, as the first sample that read them found them."""
    found: dict[str, dict[str, NamedFile]] = defaultdict(dict)
    writes: Counter[tuple[str, str]] = Counter()
    for sample in run.samples:
        for file in sample.inputs:
            if file.sha256:
                found[sample.case].setdefault(file.path, file)
            else:
                writes[sample.case, file.path] += 1
    # A single write may be the user's edit, which happened to fall within a sample.
    for case, path in (key for key, count in writes.items() if count > 1):
        found[case].pop(path, None)
    return found


def changed(sample: CostSample, first: Mapping[str, NamedFile]) -> list[str]:
    """Return the inputs that this sample found in another version than the first sample did."""
    return [
        file.path for file in sample.inputs if file.sha256 and first.get(file.path, file) != file
    ]


def edited_since(run: CostRun) -> list[str]:
    """Return the inputs of an unfinished run that no longer hold what its samples read."""
    files = {file for own in first_versions(run).values() for file in own.values()}
    here = run.provenance.placement.executor != "docker"  # a container has its own system files
    return sorted(
        str(path)
        for file in files
        if (path := paths.locate(file.path)) and (here or not target.owns(path))
        if not _version(path) or _digest(path) != file.sha256
    )
