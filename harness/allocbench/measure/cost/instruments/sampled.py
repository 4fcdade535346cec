"""Samples call stacks with perf record, to learn where the CPU time goes."""

import base64
import gzip
import re
from pathlib import Path

from allocbench.execute.launcher import Command
from allocbench.measure.cost.instruments import perf_data, stacks
from allocbench.measure.cost.instruments.perf_tool import PerfTool
from allocbench.model.cost import Spent
from allocbench.model.samples import Failed, Status

_HIGHEST_RATE, _LOWEST_RATE = 1999, 9  # samples a second
_ENOUGH = 10_000  # samples, each of which takes 8 KiB until its stack is unwound
_MALLOC_FAMILY = re.compile(r"(__libc_)?(malloc|free|calloc|realloc|memalign|mall\w+)|\w+morecore")


def malloc_span(symbols: str) -> range:
    """Return the offsets of glibc's malloc within libc, given the output of `nm -D -S`.

    Most of it has no symbol in an installed libc. But it is one object file, so it fills the gap
    between the exported functions on either side of its own.
    """
    rows = (line.split() for line in symbols.splitlines())
    code = [
        (int(row[0], 16), int(row[1], 16), row[3].partition("@")[0])
        for row in rows
        if len(row) == 4 and row[2] in "TWi"
    ]
    own = [(start, start + size) for start, size, name in code if _MALLOC_FAMILY.fullmatch(name)]
    first = min(own)[0]
    return range(max(start + size for start, size, _ in code if start < first), max(own)[1])


class PerfRecord(PerfTool):
    # The software clock works without hardware counters, and perf leaves the kernel out if it
    # must. Few programs keep frame pointers, so stacks are unwound from copies.
    arguments = ("record", "-q", "-e", "cpu-clock", "--call-graph=dwarf", "-BN", "--no-bpf-event")
    # When it leaves out the kernel's samples, perf 6.1 still asks for the kernel's frames, and
    # recent kernels refuse those to an ordinary user.
    modes = ((), ("--user-callchains",))

    def _perf(self, *arguments: str) -> list[str]:
        rate = _ENOUGH / self.expected_cpu if self.expected_cpu else _HIGHEST_RATE
        rate = min(max(int(rate) | 1, _LOWEST_RATE), _HIGHEST_RATE)
        return super()._perf("-F", str(rate), *arguments)

    def _output(self, *argv: str) -> Path:
        result = self.bench.run(Command(argv, timeout=3600), None, self.folder)
        if failure := result.failure():
            raise Failed(Status.SETUP, f"{argv[0]} {failure.detail}")
        return result.stdout

    def read_files(self, files: list[Path], figures: dict[str, float]) -> None:
        is_libc = self.bench.allocators[self.sample.allocator].is_libc
        library = self.bench.libraries[self.sample.allocator]
        names = {library.name, library.resolve().name}  # an unprivileged server may have a copy
        span = None
        if is_libc:
            span = malloc_span(self._output("nm", "-D", "-S", str(library)).read_text())
        tally = stacks.Tally(names, span)
        for file in files:
            perf_data.separate_execs(file)
            script = ("perf", "script", "-i", str(file), "-F", "comm,ip,sym,dso", "--no-inline")
            with self._output(*script).open(errors="replace") as lines:
                for frames in stacks.read(lines):
                    tally.add(frames)
        self.sample.stacks = found = tally.stacks()
        inside = found.parts.get(Spent.ALLOCATOR, 0)
        self.sample.metrics = {"samples": tally.user_samples, "allocator_samples": inside}
        packed = (gzip.compress(file.read_bytes(), compresslevel=3) for file in files)
        self.sample.recordings = [base64.b64encode(data).decode() for data in packed]
