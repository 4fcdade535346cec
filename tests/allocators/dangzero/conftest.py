"""Runs programs under the DangZero-like allocator, on either back end."""

import json
import re
import resource
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

CANNOT_RUN = 77


@dataclass
class Outcome:
    status: int
    said: list
    stderr: str
    series: list

    @property
    def counters(self):
        return self.series[-1]


@pytest.fixture
def run(library, program, target, tmp_path):
    """run(source, arguments..., option=value...) runs one of programs/ to its end."""

    def run(source, *arguments, address_limit=None, data_limit=None, **options):
        def set_limits():
            limits = {resource.RLIMIT_AS: address_limit, resource.RLIMIT_DATA: data_limit}
            for kind, limit in limits.items():
                if limit:
                    resource.setrlimit(kind, (limit, limit))

        built = program(source, compiler=target.compiler)
        command, env = target.preloaded(library("dangzero", **target.cmake), built)
        file = tmp_path / "counters"
        file.write_text("")
        env |= {f"DANGZERO_{name.upper()}": str(value) for name, value in options.items()}
        done = subprocess.run(
            [*command, *map(str, arguments)],
            env=env | {"ALLOCBENCH_COUNTERS": file},
            input="",
            capture_output=True,
            text=True,
            timeout=600,
            preexec_fn=set_limits,
        )
        if done.returncode == CANNOT_RUN:
            pytest.skip("needs seccomp, and the right to lock 128 MiB (ulimit -l)")
        return Outcome(done.returncode, done.stdout.split(), done.stderr, series_in(file))

    return run


def series_in(file):
    return [json.loads(line)["counters"] for line in file.read_text().splitlines()]


@pytest.fixture
def has_views(run):
    return bool(run("puppet.c").counters["uses_views"])


@pytest.fixture
def views(has_views):
    if not has_views:
        pytest.skip("needs guard markers on shared memory (Linux 6.15)")


@pytest.fixture(params=["views", "mappings"])
def backend(request):
    if request.param == "views":
        request.getfixturevalue("views")
    return request.param


class Process:
    """What the kernel and the counters say about a live heap."""

    def __init__(self, heap, counters):
        self.folder, self.counters = Path(f"/proc/{heap.process.pid}"), counters

    def maps(self):
        return (self.folder / "maps").read_text()

    def kib(self, field):
        text = "".join((self.folder / name).read_text() for name in ("status", "smaps_rollup"))
        return int(re.search(rf"^{field}:\s+(\d+)", text, re.MULTILINE)[1])

    def series(self):
        return series_in(self.counters)


@pytest.fixture
def watched(heap, tmp_path_factory):
    """watched(option=value...) starts a heap, and returns it together with its Process."""

    def start(**options):
        counters = tmp_path_factory.mktemp("counters") / "series"
        started = heap("dangzero", env={"ALLOCBENCH_COUNTERS": counters}, **options)
        return started, Process(started, counters)

    return start


@pytest.fixture(params=[1, 100, 3000, 7000, 200_000, 5 << 20])
def size(request):
    """A size of each kind: in one shared page, in several, in a private class, and alone."""
    return request.param
