"""The system, the toolchain and the means of measuring."""

from collections.abc import Iterator
from functools import partial

from allocbench.base import host, paths
from allocbench.build import toolchain
from allocbench.cli.doctor import Finding, attempt
from allocbench.execute.workbench import Workbench


def _compiler(arch: str, cxx: bool = False) -> str:
    return toolchain.version(toolchain.compiler(arch, cxx))


def _tool(name: str) -> str:
    return toolchain.version((toolchain.find_tool(name),))


def _emulator(arch: str) -> str:
    return toolchain.emulator(arch)[0]


def _memory_method() -> str:
    with paths.scratch() as scratch:
        return Workbench(scratch, host.arch()).memory_method


def findings() -> Iterator[Finding]:
    facts = host.describe()
    yield Finding("CPU", "ok", f"{facts.cpu}, {facts.arch}, {facts.cpus} usable")
    if facts.libc.startswith("glibc"):
        yield Finding("system", "ok", f"{facts.system}, Linux {facts.kernel}, {facts.libc}")
    else:
        yield Finding("system", "missing", "allocbench needs Linux with glibc")
    yield attempt("C compiler", partial(_compiler, host.arch()), "missing")
    yield attempt("C++ compiler", partial(_compiler, host.arch(), cxx=True))
    for tool in ("cmake", "ninja"):
        yield attempt(tool, partial(_tool, tool), "missing")
    for arch in host.ARCHITECTURES:
        if arch != host.arch():
            yield attempt(f"{arch} compiler", partial(_compiler, arch))
            yield attempt(f"{arch} emulator", partial(_emulator, arch))
    yield Finding("cache", "ok", str(paths.cache()))
    method = attempt("memory method", _memory_method, "missing")
    if method.detail == "polled":
        yield Finding(method.subject, "note", "polled: without ptrace, short spikes can be missed")
    else:
        yield method
    if facts.busy:
        yield Finding("load", "note", f"{facts.load}: other work will widen the intervals")
    if facts.governor not in ("", "performance"):
        yield Finding("governor", "note", f"{facts.governor}: 'performance' is steadier")
    if facts.huge_pages == "always":
        yield Finding("huge pages", "note", "always: memory figures are coarser than with madvise")
