"""Builds C and C++ programs: workloads, probes, and the harness's own native parts."""

from pathlib import Path

from allocbench.base import paths
from allocbench.build import cache, dependencies, extras, toolchain
from allocbench.model.plan import Program

_CXX_SUFFIXES = (".cc", ".cpp", ".cxx")


def _instrumenting(folder: Path, arch: str) -> list[str]:
    """Return the flags that run a pass, and link the C files that come with it, uninstrumented."""
    objects = (
        build_program(f"{source.stem}.o", Program([paths.portable(source)], ["-c", "-fPIE"]), arch)
        for source in sorted(folder.glob("*.c"))
    )
    return [f"-fpass-plugin={extras.build_pass(folder)}", *map(str, objects), "-ldl"]


def build_program(name: str, program: Program, arch: str) -> Path:
    sources = [paths.locate(source) for source in program.sources]
    cxx = any(source.suffix in _CXX_SUFFIXES for source in sources)
    compiler = (extras.clang if program.llvm_pass else toolchain.compiler)(arch, cxx)
    flags = ["-std=gnu++17" if cxx else "-std=gnu11", "-D_GNU_SOURCE", "-O2", "-pthread"]
    if program.llvm_pass:
        flags += _instrumenting(paths.locate(program.llvm_pass), arch)
    flags += program.flags
    file_name = Path(name).name

    def make(work: Path) -> cache.Built:
        command = [*compiler, *map(str, sources), *flags, dependencies.TRACE_LINKING]
        command += ["-o", str(work / file_name)]
        linked = dependencies.linked(toolchain.run(command, f"building {name}"))
        return cache.Built(
            work / file_name, dependencies.headers(compiler, sources, flags) + linked
        )

    recipe = [arch, compiler, toolchain.version(compiler), flags, dependencies.searchable(flags)]
    return cache.cached(file_name, sources, [*recipe, program.sources], make)
