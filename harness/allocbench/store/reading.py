"""Reads a result folder, and refuses one that is damaged."""

import gc
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from allocbench.base.errors import UserError
from allocbench.plan import Job, Plan, Sample
from allocbench.store import documents, header, schema
from allocbench.store.documents import Damage
from allocbench.store.timelines import Timeline

FORMAT = 1
HEADER, SAMPLES, STOP = "run.json", "samples.jsonl", "stop.json"


class StoreWarning(UserWarning):
    """Something was skipped, and the rest of the results are sound."""


@dataclass(frozen=True)
class Run:
    folder: Path
    plan: Plan
    provenance: dict[str, Any]
    samples: list[Sample]
    emulated_ratios: bool = False  # the reader wants ratios even from an emulated run

    @property
    def has_ratios(self) -> bool:
        return self.emulated_ratios or not self.emulated

    @property
    def emulated(self) -> bool:
        return bool(self.provenance["emulated"])

    def finished(self) -> list[tuple[Job, Sample]]:
        """Each job that has a sample, with it, in the plan's order."""
        stored = {sample["job"]: sample for sample in self.samples}
        return [(job, stored[job.id]) for job in self.plan.jobs.values() if job.id in stored]

    @property
    def columns(self) -> dict[str, Any]:
        """What every row of this run has in common."""
        return {
            "host": self.provenance["host"]["name"],
            "arch": self.plan.arch,
            "emulated": self.emulated,
            "run": str(self.folder),
        }


def read(folder: Path) -> Run:
    with _no_collection():
        plan, provenance = _read_header(folder)
        plan = _cut_short(plan, folder / STOP)
        return Run(folder, plan, provenance, _read_samples(folder / SAMPLES, plan))


@contextmanager
def _no_collection() -> Iterator[None]:
    """JSON has no cycles, and searching millions of new objects for them takes most of a read."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _damaged(path: Path, data: bytes, damage: Damage, remedy: str) -> UserError:
    line = damage.line or documents.line_of(data, damage.keys)
    return UserError(f"{path}:{line}: damaged: {damage}; {remedy}")


def _cut_short(plan: Plan, path: Path) -> Plan:
    """A run that had measured enough is complete at the checkpoint where it stopped."""
    if not path.exists():
        return plan
    data = path.read_bytes()
    try:
        stop = documents.typed(documents.parse(data), schema.Stop)
        if all(block.id != stop["after"] for block in plan.blocks):
            raise Damage("the plan has no such block", ("after",))
    except Damage as damage:
        raise _damaged(path, data, damage, "delete it, and --resume will write it anew") from None
    return replace(plan.up_to(stop["after"]), notes=[*plan.notes, stop["reason"]])


def _read_header(folder: Path) -> tuple[Plan, dict[str, Any]]:
    path = folder / HEADER
    if not path.is_file():
        inside = sorted(found.parent for found in folder.glob(f"*/{HEADER}"))
        if folder.is_file() and (folder.parent / HEADER).is_file():
            inside = [folder.parent]
        hint = f"did you mean {inside[-1]}?" if inside else "give a folder that a run wrote"
        problem = f"has no {HEADER}" if folder.exists() else "does not exist"
        raise UserError(f"{folder} {'is a file' if folder.is_file() else problem}; {hint}")
    data = path.read_bytes()
    try:
        document = documents.parse(data)
        if (version := documents.typed(document, schema.Version)["format"]) > FORMAT:
            raise UserError(
                f"{path}:{documents.line_of(data, ('format',))}: format version {version} is newer "
                f"than this allocbench reads ({FORMAT}); upgrade allocbench"
            )
        return header.checked(document)
    except Damage as damage:
        raise _damaged(path, data, damage, "restore it from a copy") from None


def _check(sample: Any, plan: Plan, stored: schema.Stored, seen: set[str]) -> None:
    documents.typed(sample, stored.SAMPLE)
    job = plan.jobs.get(sample["job"])
    if job is None or (job.allocator, job.case) != (sample["allocator"], sample["case"]):
        raise Damage(f"job {sample['job']!r} is not in this run's plan")
    if job.id in seen:
        raise Damage(f"a second sample of job {job.id!r}")
    if problem := stored.problem(job, sample):
        raise Damage(problem)
    seen.add(job.id)


def _compact(sample: Sample, plan: Plan) -> Sample:
    """With the plan's own strings and a packed timeline, since a run may have a million."""
    job = plan.jobs[sample["job"]]
    sample["job"], sample["allocator"], sample["case"] = job.id, job.allocator, job.case
    if isinstance(points := sample.get("timeline"), list):
        sample["timeline"] = Timeline.of(points)
    return sample


def _read_samples(path: Path, plan: Plan) -> list[Sample]:
    if not path.is_file():
        raise UserError(f"{path} is missing; copy the whole result folder")
    samples, stored = [], schema.of_kind(plan.kind)
    seen: set[str] = set()
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if line.isspace():
                continue
            try:
                sample = documents.parse(line)
                _check(sample, plan, stored, seen)
            except Damage as damage:
                # A sample is written with its newline, so only a line without one can be torn.
                if damage.line and not line.endswith(b"\n"):
                    message = f"{path}:{number}: skipped a torn (unfinished) last line"
                    warnings.warn(message, StoreWarning, stacklevel=2)
                    break
                raise UserError(
                    f"{path}:{number}: damaged: {damage}; delete line {number} and use --resume "
                    "to take that sample again"
                ) from None
            samples.append(_compact(sample, plan))
    return samples
