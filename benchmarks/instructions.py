"""Counts the instructions in one turn of each loop of loops.c, with callgrind.

    python benchmarks/instructions.py [--bytes 64] [-a ALLOC]...

The count includes the loop's own instructions, but not those of starting the program.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from allocbench.base import host
from allocbench.build.programs import build_program
from allocbench.model.plan import Program

_ALLOCATORS = ("glibc", "metalloc", "metalloc:preset=paper", "metalloc:preset=paper,tracking=0")
_LOOPS = Program([str(Path(__file__).resolve().with_name("loops.c"))], ["-fno-builtin"])
_TURNS = 1_000_000


def _instructions(allocator: str, loop: str, size: int, turns: int) -> int:
    program = build_program("loops", _LOOPS, host.arch())
    with tempfile.NamedTemporaryFile("r") as counts:
        command = [sys.executable, "-m", "allocbench", "exec", "-a", allocator, "--", "valgrind"]
        command += ["--quiet", "--tool=callgrind", f"--callgrind-out-file={counts.name}"]
        subprocess.run([*command, program, loop, str(size), str(turns)], check=True, timeout=600)
        return int(re.findall(r"(?m)^totals: (\d+)", Path(counts.name).read_text())[0])


@click.command()
@click.option("--bytes", "size", type=click.IntRange(1), default=64)
@click.option("-a", "--allocator", "allocators", multiple=True, default=_ALLOCATORS)
def main(size: int, allocators: tuple[str, ...]) -> None:
    for allocator in allocators:
        for loop in ("reuse", "copy"):
            once, twice = (_instructions(allocator, loop, size, n * _TURNS) for n in (1, 2))
            click.echo(f"{allocator}, {loop}: {(twice - once) / _TURNS:.0f}")


if __name__ == "__main__":
    main()
