"""Finds or builds the shared library of an allocator."""

import os
import sys
from pathlib import Path

from allocbench.allocators.catalogue import PLUGINS
from allocbench.base import elf, host, paths
from allocbench.base.errors import UserError
from allocbench.build import cache, dependencies, diagnostics, toolchain
from allocbench.model.allocators import Allocator

_NOT_SOURCES = (".so", ".o", ".a", ".md", ".log", ".pyc")
_CXX_SOURCES = (".cc", ".cpp", ".cxx")


def library_of(allocator: Allocator, arch: str) -> Path:
    if allocator.folder:
        return _build_plugin(allocator.name, paths.locate(allocator.folder), arch)
    if not allocator.library:
        return _system_libc(arch)
    library = Path(allocator.library)
    header = elf.inspect(library)
    if not header:
        raise UserError(f"{library} is missing, or is no longer a shared library")
    if header.arch != arch:
        raise UserError(f"{library} is built for {header.arch}; give a build for {arch}")
    return library


def _system_libc(arch: str) -> Path:
    if arch == host.arch():
        for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
            mapped = Path(line.split(maxsplit=5)[-1])
            if mapped.name.startswith(("libc.so.6", "libc-2.")) and mapped.exists():
                return mapped
    else:  # the one that the guest will load, which need not be the cross compiler's
        for folder in (f"lib/{arch}-linux-gnu", "lib", "lib64"):
            library = toolchain.guest_root(arch) / folder / "libc.so.6"
            if (header := elf.inspect(library)) and header.arch == arch:
                return library.resolve()
    asked = [*toolchain.compiler(arch), "-print-file-name=libc.so.6"]
    found = Path(toolchain.run(asked, "looking for glibc").strip())
    if not found.is_absolute():
        raise UserError(f"glibc for {arch} is not installed, and it is the baseline of every run")
    return found.resolve()


def _sources(folder: Path) -> list[Path]:
    """Return the files of a source tree, without other plugins, build trees or results."""
    found = []
    for path in folder.iterdir():
        if path.name.startswith(".") or path.suffix in _NOT_SOURCES:
            continue
        if path.is_file():
            found.append(path)
        elif path.is_dir() and not any(
            (path / marker).exists()
            for marker in ("allocator.toml", "CMakeCache.txt", "run.json", "pyvenv.cfg")
        ):
            found += _sources(path)
    return found


def _flags() -> list[str]:
    return [os.environ.get(name, "") for name in ("CFLAGS", "CXXFLAGS", "LDFLAGS")]


def _compilers(folder: Path, arch: str) -> dict[str, tuple[str, ...]]:
    """Return the compiler for each language of a plugin, by CMake's name for the language."""
    compilers = {"C": toolchain.compiler(arch)}
    if any(path.suffix in _CXX_SOURCES for path in folder.iterdir()):
        compilers["CXX"] = toolchain.compiler(arch, cxx=True)
    return compilers


def _settings(folder: Path, arch: str) -> list[str]:
    settings = ["-DCMAKE_BUILD_TYPE=Release"]
    for language, compiler in _compilers(folder, arch).items():
        settings.append(f"-DCMAKE_{language}_COMPILER={';'.join(compiler)}")
    if arch != host.arch():
        settings += ["-DCMAKE_SYSTEM_NAME=Linux", f"-DCMAKE_SYSTEM_PROCESSOR={arch}"]
    return settings


def configure(folder: Path, arch: str, work: Path, *more: str) -> None:
    """Set up a CMake build of the plugin in `folder`, in the empty folder `work`."""
    cflags, cxxflags, ldflags = _flags()
    command = [toolchain.find_tool("cmake"), "-S", str(PLUGINS), "-B", str(work), "-G", "Ninja"]
    command += [*_settings(folder, arch), *more, f"-DALLOCBENCH_PLUGINS={folder}"]
    command.append(f"-DCMAKE_MAKE_PROGRAM={toolchain.find_tool('ninja')}")
    # Without this the debug information names the scratch folder, and no two builds hash alike.
    command.append(f"-DCMAKE_C_FLAGS={cflags} -ffile-prefix-map={work}=.")
    command.append(f"-DCMAKE_CXX_FLAGS={cxxflags} -ffile-prefix-map={work}=.")
    command.append(f"-DCMAKE_SHARED_LINKER_FLAGS={ldflags} {dependencies.TRACE_LINKING}")
    toolchain.run(command, f"configuring {folder.name}")


def _build_plugin(name: str, folder: Path, arch: str) -> Path:
    def make(work: Path) -> cache.Built:
        cmake, ninja = toolchain.find_tool("cmake"), toolchain.find_tool("ninja")
        configure(folder, arch, work)
        said = toolchain.run([cmake, "--build", work, "--target", name], f"building {name}")
        if warned := diagnostics.warnings(said):
            print(f"Building {name} gave warnings:\n{warned}", file=sys.stderr)
        # Ninja keeps the compiler's list of headers, and prints each on an indented line.
        listed = toolchain.run([ninja, "-C", work, "-t", "deps"], "listing the headers")
        read = [Path(line[4:]) for line in listed.splitlines() if line.startswith("    ")]
        return cache.Built(
            work / f"lib{name}.so", [work / p for p in read + dependencies.linked(said)]
        )

    searchable = dependencies.searchable(" ".join(_flags()).split())
    versions = [toolchain.version(each) for each in _compilers(folder, arch).values()]
    recipe = [arch, _settings(folder, arch), versions, *_flags(), searchable]
    return cache.cached(f"lib{name}.so", _sources(PLUGINS) + _sources(folder), recipe, make)
