"""Builds C and C++ programs: workloads, probes, and the harness's own native parts."""

import os
import re
from contextlib import suppress
from pathlib import Path

from allocbench.base import paths
from allocbench.build import cache, toolchain
from allocbench.model.plan import Program

_CXX_SUFFIXES = (".cc", ".cpp", ".cxx")
_HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".def", ".inc")
_INCLUDE_ELSEWHERE = re.compile(rb'^#include "([^"\n]*/[^"\n]*)"', re.MULTILINE)


def _headers(sources: list[Path]) -> list[Path]:
    folders = {source.parent for source in sources}
    found = [path for f in folders for path in f.glob("*") if path.suffix in _HEADER_SUFFIXES]
    for source in sources:
        with suppress(OSError):  # the cache names a source that cannot be read
            names = _INCLUDE_ELSEWHERE.findall(source.read_bytes())
            named = [source.parent / os.fsdecode(name) for name in names]
            found += [path for path in named if path.is_file()]
    return found


def build_program(name: str, program: Program, arch: str) -> Path:
    sources = [paths.locate(source) for source in program.sources]
    cxx = any(source.suffix in _CXX_SUFFIXES for source in sources)
    compiler = toolchain.compiler(arch, cxx)
    flags = ["-std=gnu++17" if cxx else "-std=gnu11", "-D_GNU_SOURCE", "-O2", "-pthread"]
    flags += program.flags
    file_name = Path(name).name

    def make(work: Path) -> Path:
        toolchain.run([*compiler, *sources, *flags, "-o", work / file_name], f"building {name}")
        return work / file_name

    recipe = [arch, compiler, toolchain.version(compiler), flags, [s.name for s in sources]]
    return cache.cached(file_name, sources + _headers(sources), recipe, make)
