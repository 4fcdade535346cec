"""Installs a plugin's libraries outside the cache, for programs in production."""

from pathlib import Path

from allocbench.base import paths
from allocbench.base.errors import UserError
from allocbench.build import libraries, toolchain
from allocbench.model.allocators import Allocator


def refuse_unfit(allocator: Allocator) -> None:
    if not allocator.folder:
        raise UserError(f"--prefix installs plugins, and {allocator.label} is not one")
    if allocator.env:
        variables = " ".join(f"{name}={value}" for name, value in allocator.env.items())
        raise UserError(f"options are not built in; set {variables} where the program runs")


def install(allocator: Allocator, arch: str, prefix: Path) -> Path:
    """Return the installed shared library, by the name that stays valid after an upgrade."""
    try:
        (prefix / "lib").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"cannot install into {prefix}: {error.strerror}") from None
    name, cmake = allocator.name, toolchain.find_tool("cmake")
    with paths.scratch() as work:
        libraries.configure(
            paths.locate(allocator.folder), arch, work, "-DCMAKE_INSTALL_LIBDIR=lib"
        )
        toolchain.run([cmake, "--build", work], f"building {name}")
        toolchain.run([cmake, "--install", work, "--prefix", prefix], f"installing {name}")
    return prefix / "lib" / (prefix / "lib" / f"lib{name}.so").readlink()
