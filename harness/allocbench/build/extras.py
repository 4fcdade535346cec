"""What a plugin offers to programs beside its library: headers, and an LLVM pass plugin."""

import os
import re
import shlex
import shutil
from pathlib import Path

from allocbench.base import host, paths, target
from allocbench.base.errors import UserError
from allocbench.build import cache, dependencies, toolchain
from allocbench.model.allocators import Allocator

OLDEST_LLVM = 14


def _subfolder(allocator: Allocator, name: str, what: str) -> Path:
    folder = paths.locate(allocator.folder) / name if allocator.folder else None
    if not folder or not folder.is_dir():
        raise UserError(f"{allocator.name} has no {what}")
    return folder


def headers_of(allocator: Allocator) -> Path:
    return _subfolder(allocator, "include", "public header")


def llvm_config() -> str:
    """Return LLVM_CONFIG, or else clang's own llvm-config. A pass loads into no other version."""
    if chosen := os.environ.get("LLVM_CONFIG"):
        if found := shutil.which(chosen):
            return found
        raise UserError(f"LLVM_CONFIG is set to '{chosen}', which is not installed; unset it")
    clang = shutil.which("clang")
    if not clang:
        raise UserError("the pass needs clang; install the packages clang and llvm-dev")
    major = _major(toolchain.run([clang, "-dumpversion"], "running clang"))
    for name in (Path(clang).resolve().with_name("llvm-config"), f"llvm-config-{major}"):
        if found := shutil.which(name):
            return str(found)
    raise UserError(
        f"the pass needs LLVM's development files; install the package llvm-{major}-dev"
    )


def _major(version: str) -> int:
    digits = re.match(r"\d+", version)
    return int(digits[0]) if digits else 0


def llvm_flags() -> list[str]:
    """Return the flags that compile against LLVM without the warnings of its headers."""
    config = llvm_config()
    asked = [config, "--version", "--includedir", "--cxxflags"]
    version, headers, flags = toolchain.run(asked, "running llvm-config").splitlines()
    if _major(version) < OLDEST_LLVM:
        raise UserError(f"the pass needs LLVM {OLDEST_LLVM} or later, and {config} is {version}")
    if not Path(headers, "llvm/IR/Module.h").exists():
        package = f"llvm-{_major(version)}-dev"
        raise UserError(f"the pass needs LLVM's development files; install the package {package}")
    rest = [flag for flag in shlex.split(flags) if flag.startswith(("-D", "-f"))]
    return ["-std=c++17", "-isystem", headers, *rest]


def clang(arch: str, cxx: bool) -> tuple[str, ...]:
    """Return the command of the one clang that can load a pass that is built here."""
    folder = toolchain.run([llvm_config(), "--bindir"], "running llvm-config").strip()
    driver = Path(folder, "clang++" if cxx else "clang")
    if not driver.exists():
        raise UserError(f"the pass needs {driver}; install the package clang")
    return (str(driver), *[f"--target={arch}-linux-gnu"] * (arch != host.arch()))


@target.on_target
def why_no_pass() -> str:
    """Return the reason why programs cannot be built with a pass, or "" if they can."""
    try:
        llvm_flags()
        clang(host.arch(), cxx=True)
    except UserError as error:
        return str(error)
    return toolchain.why_no_cxx(host.arch())


def pass_folder(allocator: Allocator) -> Path:
    return _subfolder(allocator, "pass", "LLVM pass")


def pass_of(allocator: Allocator) -> Path:
    return build_pass(pass_folder(allocator))


def build_pass(folder: Path) -> Path:
    """Build an LLVM pass. It runs inside this machine's clang, for any target."""
    sources = sorted(folder.glob("*.cpp"))
    flags = [*llvm_flags(), "-O1", "-shared", "-fPIC"]
    compiler = toolchain.compiler(host.arch(), cxx=True)
    name = f"{folder.parent.name}-pass.so"

    def make(work: Path) -> cache.Built:
        toolchain.run([*compiler, *sources, *flags, "-o", work / name], f"building {name}")
        return cache.Built(work / name, dependencies.headers(compiler, sources, flags))

    recipe = [compiler, toolchain.version(compiler), toolchain.version((llvm_config(),)), flags]
    return cache.cached(name, sources, recipe, make)
