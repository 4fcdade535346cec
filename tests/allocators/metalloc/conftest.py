"""Builds programs with and without the pass, and runs them under metalloc."""

import functools
import re
import resource
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from allocbench import UserError
from allocbench.allocators.specs import parse
from allocbench.build import extras

FOLDER = Path(__file__).parents[3] / "allocators/metalloc"
PROGRAMS = Path(__file__).parents[1] / "programs/metalloc"


@dataclass
class Outcome:
    returncode: int
    stdout: str
    stderr: str

    def passed(self):
        """Check that a scenario passed, and return the words that it printed."""
        assert (self.returncode, self.stderr) == (0, "")
        *words, last = self.stdout.split()
        assert last == "passed"
        return words

    def report(self):
        """Check that the program was stopped, and return the report's kind and address."""
        assert self.returncode == -signal.SIGABRT, self.stderr
        return re.fullmatch(r"allocbench: metalloc: (.*) at (0x\w+)\n", self.stderr).groups()


@pytest.fixture
def metalloc(library, target):
    return library("metalloc", **target.cmake)


@pytest.fixture
def run(metalloc, target):
    """run(program, arguments..., option=value...) runs it under metalloc."""

    def start(built, *arguments, env=None, limit=None, **options):
        command, variables = target.preloaded(metalloc, built)
        variables |= {f"METALLOC_{key.upper()}": str(value) for key, value in options.items()}

        def set_limits():
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            if limit:
                resource.setrlimit(resource.RLIMIT_AS, (limit, limit))

        done = subprocess.run(
            [*command, *map(str, arguments)],
            env=variables | (env or {}),
            preexec_fn=set_limits,
            capture_output=True,
            text=True,
            timeout=120,
        )
        stderr = re.sub(r"qemu: uncaught target signal .*\n", "", done.stderr)
        return Outcome(done.returncode, done.stdout, stderr)

    return start


@pytest.fixture
def objects(program, metalloc, target):
    flags = (f"-I{FOLDER}/include", "-rdynamic", "-w", metalloc)
    return program("metalloc/objects.c", *flags, compiler=target.compiler)


@pytest.fixture(scope="session")
def clang(lacking, tmp_path_factory):
    """clang(source, arguments...) builds it once, with the pass, and verifies the pass's output."""
    try:
        extras.llvm_flags()
    except UserError as error:
        lacking(str(error))
    plugin = extras.pass_of(parse("metalloc"))

    @functools.cache
    def build(source, *arguments):
        output = tmp_path_factory.mktemp("instrumented") / source.stem
        driver = "clang" if source.suffix == ".c" else "clang++"
        flags = [f"-fpass-plugin={plugin}", f"-I{FOLDER}/include", "-g", "-D_GNU_SOURCE"]
        flags += ["-pthread", "-rdynamic", "-fno-builtin-malloc", "-fno-builtin-free"]
        subprocess.run([driver, *flags, source, *arguments, "-o", output], check=True)
        return output

    return build


@pytest.fixture
def for_target(target):
    return ("--target=aarch64-linux-gnu",) if target.emulator else ()


@pytest.fixture
def stacks(clang, program, metalloc, target, for_target):
    """stacks(level) is stacks.cc, built with the pass at that level of optimisation."""
    plain = program("metalloc/plain.cc", "-c", "-fPIC", compiler=target.compiler)
    return lambda level="-O2": clang(PROGRAMS / "stacks.cc", level, *for_target, plain, metalloc)
