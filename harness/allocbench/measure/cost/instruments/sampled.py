"""The share of perf record's user-mode samples that fall in the allocator's own code."""

import re
from pathlib import Path

from allocbench.execute.launcher import Command
from allocbench.measure.cost.instruments.perf_tool import PerfTool
from allocbench.model.samples import Failed, Status

_MAPPING = re.compile(r"PERF_RECORD_MMAP2? .*?\[(\w+)\((\w+)\) @ (\w+).*?\]: \S+ (.*)")
_SAMPLE = re.compile(r"\s*([0-9a-f]+) \((.*)\)")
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
    # The software clock works without hardware counters, and user mode without privileges.
    arguments = ("record", "-q", "-e", "cpu-clock:u", "-F", "1999", "-B", "-N", "--no-bpf-event")

    def _output(self, *argv: str) -> Path:
        result = self.bench.run(Command(argv, timeout=3600), None, self.folder)
        if failure := result.failure():
            raise Failed(Status.SETUP, f"{argv[0]} {failure.detail}")
        return result.stdout

    def read_files(self, files: list[Path], figures: dict[str, float]) -> None:
        is_libc = self.bench.allocators[self.sample.allocator].is_libc
        library = self.bench.libraries[self.sample.allocator]
        names = {library.name, library.resolve().name}  # an unprivileged server may have a copy
        offsets = range(0)
        if is_libc:
            offsets = malloc_span(self._output("nm", "-D", "-S", str(library)).read_text())
        total = inside = 0
        for file in files:
            spans = set()
            script = ("perf", "script", "-i", str(file), "-F", "ip,dso", "--show-mmap-events")
            with self._output(*script).open(errors="replace") as lines:
                for line in lines:
                    if (mapping := _MAPPING.search(line)) and Path(mapping[4]).name in names:
                        base = int(mapping[1], 16) - int(mapping[3], 16)
                        spans.add(range(base + offsets.start, base + offsets.stop))
                    elif sample := _SAMPLE.match(line):
                        total += 1
                        if Path(sample[2]).name in names:
                            address = int(sample[1], 16)
                            inside += not is_libc or any(address in span for span in spans)
        self.sample.metrics = {"samples": total, "allocator_samples": inside}
