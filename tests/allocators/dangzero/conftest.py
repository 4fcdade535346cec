"""Runs programs under the DangZero-like allocator, on either back end."""

import json
import re
from pathlib import Path

import pytest


@pytest.fixture
def run(run_under, program, target):
    """run(source, arguments..., option=value...) runs one of programs/ to its end."""

    def run(source, *arguments, **options):
        built = program(source, compiler=target.compiler)
        return run_under("dangzero", built, *arguments, **options)

    return run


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
        return [json.loads(line)["counters"] for line in self.counters.read_text().splitlines()]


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
