"""Where a run's figures came from, and which of its jobs failed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from allocbench.model.runs import AnyRun
from allocbench.model.samples import Sample
from allocbench.render.cells import counted
from allocbench.render.report import Cell, Incident, Table
from allocbench.store import records

_HOST = {
    "name": "Host",
    "cpu": "CPU",
    "cpus": "CPUs",
    "memory_mib": "Memory (MiB)",
    "system": "System",
    "kernel": "Kernel",
    "libc": "C library",
    "page_size": "Page size (bytes)",
    "huge_pages": "Huge pages",
    "governor": "Governor",
    "load": "Load at the start",
}


def place(run: AnyRun) -> str:
    """Describe the machine in one line."""
    host, target = run.provenance.host, run.plan.arch
    if run.emulated:
        target += ", emulated"
    if emulator := run.provenance.emulator:
        target += f" with {emulator.page_size // 1024} KiB pages"
    parts = [f"{host.name}: {host.cpu} ({target})", f"{host.cpus} CPUs"]
    parts += [f"Linux {host.kernel}", host.libc]
    if container := run.provenance.container:
        parts.append(f"Docker image {container.short_image}")
    if nodes := {sample.node for sample in run.samples if sample.node}:
        parts.append(counted(len(nodes), "Slurm node"))
    return ", ".join(parts)


def _text(value: object) -> str:
    if isinstance(value, dict):
        texts = ((key, _text(inner), isinstance(inner, dict)) for key, inner in value.items())
        return ", ".join(f"{k} ({t})" if nested else f"{k}={t}" for k, t, nested in texts if t)
    if isinstance(value, list | tuple):
        return ", ".join(map(_text, value))
    return "" if value is None else str(value)


def _facts(run: AnyRun) -> Iterator[tuple[str, object]]:
    stored = run.provenance
    if started := min((s.started for s in run.samples if s.started), default=None):
        yield "Started", f"{datetime.fromtimestamp(started, UTC):%Y-%m-%d %H:%M} UTC"
    yield "Jobs finished", f"{len(run.samples)} of {len(run.plan.jobs)}"
    yield "Seed", run.plan.seed
    yield "Settings", records.encode(run.plan.settings)
    yield "Architecture", run.plan.arch
    yield from ((name, getattr(stored.host, key)) for key, name in _HOST.items())
    yield "Emulator", records.encode(stored.emulator)
    yield "Executor", stored.placement.executor
    yield "Container", records.encode(stored.container or None)
    yield "Memory method", stored.memory_method
    yield "Compiler", stored.compiler
    yield "allocbench", stored.allocbench
    yield "Python", stored.python
    yield "Variables dropped", stored.dropped_variables


def tables(run: AnyRun) -> list[Table]:
    allocators = [
        (
            *(a.label, f"{a.name} {a.version}", a.origin, a.options | a.env),
            run.provenance.build_of(a.label),
        )
        for a in run.plan.allocators
    ]
    found: list[tuple[str, list[str], Sequence[Sequence[object]]]] = [
        ("Run and machine", ["fact", "value"], [row for row in _facts(run) if _text(row[1])]),
        ("Allocators", ["label", "allocator", "origin", "settings", "SHA-256"], allocators),
        ("Programs", ["program", "SHA-256"], list(run.provenance.programs.items())),
    ]
    return [
        Table(
            title,
            columns,
            [[Cell(_text(v)) for v in row] for row in rows],
            text_columns=len(columns),
        )
        for title, columns, rows in found
        if rows
    ]


def _log(run: AnyRun, sample: Sample) -> Path | None:
    """Return a sample's log if it is inside the folder, which may have come from a stranger."""
    if not sample.log or "\0" in sample.log:
        return None
    path = run.folder / sample.log
    return path if path.resolve().is_relative_to(run.folder.resolve()) else None


def incidents(run: AnyRun, samples: Iterable[Sample]) -> list[Incident]:
    alike: dict[tuple[str, str, str], list[Sample]] = defaultdict(list)
    for sample in samples:
        if not sample.ok:
            alike[sample.allocator, sample.case, sample.status].append(sample)
    return [
        Incident(*key, own[0].detail, len(own), _log(run, own[0])) for key, own in alike.items()
    ]
