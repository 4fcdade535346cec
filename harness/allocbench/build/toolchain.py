"""Finds the compilers, build tools and emulator for a target."""

import functools
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from allocbench.base import host, target
from allocbench.base.errors import UserError
from allocbench.build import diagnostics


def find_tool(name: str) -> str:
    """Find the CMake or Ninja that was installed with allocbench, even if it is not on PATH."""
    beside = [sysconfig.get_path("scripts"), str(Path(sys.executable).parent)]
    user = sysconfig.get_path("scripts", "posix_user")
    found = shutil.which(name, path=os.pathsep.join([*beside, *os.get_exec_path(), user]))
    if not found:
        raise UserError(f"{name} is missing; install it with `pip install {name}`")
    return found


def compiler(arch: str, cxx: bool = False) -> tuple[str, ...]:
    """Return the compiler's command. CC and CXX choose the compiler for this machine."""
    driver, variable, fallback = ("g++", "CXX", "c++") if cxx else ("gcc", "CC", "cc")
    if arch != host.arch():
        choices, package = [f"{arch}-linux-gnu-{driver}"], f"{driver}-{arch}-linux-gnu"
    elif chosen := os.environ.get(variable, "").strip():
        choices, package = [chosen], ""
    else:
        choices, package = [fallback, driver, "clang++" if cxx else "clang"], driver
    for choice in choices:
        name, *arguments = shlex.split(choice)
        if found := shutil.which(name):
            return (str(Path(found).absolute()), *arguments)
    if not package:
        raise UserError(f"{variable} is set to '{choices[0]}', which is not installed; unset it")
    language = "C++" if cxx else "C"
    raise UserError(
        f"no {language} compiler for {arch}; install the package {package.replace('_', '-')}"
    )


@target.on_target
def why_no_cxx(arch: str) -> str:
    """Return the reason why C++ cannot be compiled for this architecture, or "" if it can."""
    try:
        compiler(arch, cxx=True)
    except UserError as error:
        return str(error)
    return ""


@functools.cache
def version(command: tuple[str, ...]) -> str:
    return run([*command, "--version"], f"running {command[0]}").partition("\n")[0]


def emulator(arch: str) -> list[str]:
    """Return the words that start a program built for `arch`, or none if it runs natively."""
    if arch == host.arch():
        return []
    found = shutil.which(f"qemu-{arch}-static") or shutil.which(f"qemu-{arch}")
    if not found:
        raise UserError(f"running {arch} programs here needs the package qemu-user-static")
    return [found, "-L", str(guest_root(arch))]


def guest_root(arch: str) -> Path:
    """Return the folder in which an emulated program finds its loader and libraries."""
    return Path(os.environ.get("QEMU_LD_PREFIX", f"/usr/{arch}-linux-gnu"))


def run(command: Sequence[str | Path], doing: str) -> str:
    """Run a build step, and turn its failure into one message with the tool's own first words."""
    done = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="surrogateescape",  # its output may name files
        check=False,
    )
    if done.returncode:
        raise UserError(f"{doing} failed:\n{diagnostics.errors(done.stdout)}")
    return done.stdout
