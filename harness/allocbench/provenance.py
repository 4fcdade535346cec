"""Where a run's figures came from, and which of its jobs failed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from allocbench.plan import Sample
from allocbench.render.report import Cell, Incident, Table
from allocbench.store import Run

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


def place(run: Run) -> str:
    """The machine, in one line."""
    host, target = run.provenance["host"], run.plan.arch
    if run.emulated:
        target += ", emulated"
    if emulator := run.provenance.get("emulator"):
        target += f" with {emulator['page_size'] // 1024} KiB pages"
    parts = [f"{host['name']}: {host['cpu']} ({target})", f"{host['cpus']} CPUs"]
    parts += [f"Linux {host['kernel']}", host["libc"]]
    if container := run.provenance.get("container"):
        parts.append(f"Docker image {container['image'].removeprefix('sha256:')[:12]}")
    if nodes := {sample["node"] for sample in run.samples if "node" in sample}:
        parts.append(f"{len(nodes)} Slurm node{'s' if len(nodes) > 1 else ''}")
    return ", ".join(parts)


def _text(value: object) -> str:
    if isinstance(value, dict):
        texts = ((key, _text(inner), isinstance(inner, dict)) for key, inner in value.items())
        return ", ".join(f"{k} ({t})" if nested else f"{k}={t}" for k, t, nested in texts if t)
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return "" if value is None else str(value)


def _facts(run: Run) -> Iterator[tuple[str, object]]:
    stored = run.provenance
    if started := min((s["started"] for s in run.samples if "started" in s), default=None):
        yield "Started", f"{datetime.fromtimestamp(started, UTC):%Y-%m-%d %H:%M} UTC"
    yield "Jobs finished", f"{len(run.samples)} of {len(run.plan.jobs)}"
    yield "Seed", run.plan.seed
    yield "Settings", run.plan.settings
    yield "Architecture", run.plan.arch
    yield from ((name, stored["host"].get(key)) for key, name in _HOST.items())
    yield "Emulator", stored.get("emulator")
    yield "Executor", stored.get("placement", {}).get("executor")
    yield "Container", stored.get("container")
    yield "Memory method", stored["memory_method"]
    yield "Compiler", stored.get("compiler")
    yield "allocbench", stored.get("allocbench")
    yield "Python", stored.get("python")
    yield "Variables dropped", stored.get("dropped_variables")


def tables(run: Run) -> list[Table]:
    libraries = run.provenance["libraries"]
    allocators = [
        (
            *(a.label, f"{a.name} {a.version}", a.origin, a.options | a.env),
            libraries.get(a.label, {}).get("sha256"),
        )
        for a in run.plan.allocators
    ]
    found: list[tuple[str, list[str], Sequence[Sequence[object]]]] = [
        ("Run and machine", ["fact", "value"], [row for row in _facts(run) if _text(row[1])]),
        ("Allocators", ["label", "allocator", "origin", "settings", "SHA-256"], allocators),
        ("Programs", ["program", "SHA-256"], list(run.provenance["programs"].items())),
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


def _log(run: Run, sample: Sample) -> Path | None:
    """A folder may come from someone else, and must not put the reader's other files on a page."""
    if not isinstance(name := sample.get("log"), str) or "\0" in name:
        return None
    path = run.folder / name
    return path if path.resolve().is_relative_to(run.folder.resolve()) else None


def incidents(run: Run, failed: Sequence[Sample]) -> list[Incident]:
    alike: dict[tuple[str, str, str], list[Sample]] = defaultdict(list)
    for sample in failed:
        alike[sample["allocator"], sample["case"], sample["status"]].append(sample)
    return [
        Incident(*key, first.get("detail") or first.get("observed", ""), len(own), _log(run, first))
        for key, own in alike.items()
        for first in own[:1]
    ]
