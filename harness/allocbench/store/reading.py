"""Reads a result folder, and refuses one that is damaged."""

import json
import math
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from allocbench.errors import UserError
from allocbench.plan import Job, Plan, Sample

FORMAT = 1
HEADER, SAMPLES, STOP = "run.json", "samples.jsonl", "stop.json"
_HOST_KEYS = {"name", "arch", "cpu", "cpus", "kernel", "libc"}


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
    plan, provenance = _read_header(folder)
    plan = _cut_short(plan, folder / STOP)
    return Run(folder, plan, provenance, _read_samples(folder / SAMPLES, plan))


def _cut_short(plan: Plan, path: Path) -> Plan:
    """A run that had measured enough is complete at the checkpoint where it stopped."""
    if not path.exists():
        return plan
    try:
        stop = json.loads(path.read_bytes())
        return replace(plan.up_to(stop["after"]), notes=[*plan.notes, str(stop["reason"])])
    except (KeyError, TypeError, ValueError):
        raise UserError(f"{path}:1: damaged; delete it, and --resume will write it anew") from None


def _read_header(folder: Path) -> tuple[Plan, dict[str, Any]]:
    path = folder / HEADER
    if not path.is_file():
        inside = sorted(found.parent for found in folder.glob(f"*/{HEADER}"))
        hint = f"did you mean {inside[-1]}?" if inside else "give a folder that a run wrote"
        problem = f"has no {HEADER}" if folder.exists() else "does not exist"
        raise UserError(f"{folder} {problem}; {hint}")
    try:
        header = json.loads(path.read_bytes())
        if header["format"] > FORMAT:
            raise UserError(
                f"{path}:1: format version {header['format']} is newer than this allocbench "
                f"reads ({FORMAT}); upgrade allocbench"
            )
        provenance = header["provenance"]
        missing = {"emulated", "memory_method", "libraries", "programs"} - provenance.keys()
        if missing := missing | _HOST_KEYS - provenance["host"].keys():
            raise KeyError(min(missing))
        return Plan.from_json(header["plan"]), provenance
    except json.JSONDecodeError as error:
        raise UserError(f"{path}:{error.lineno}: damaged: {error.msg}") from None
    except KeyError as error:
        raise UserError(f"{path}: damaged: {error} is missing") from None
    except (AttributeError, TypeError, ValueError) as error:
        raise UserError(f"{path}: damaged: {error}") from None


def _problem(sample: Any, plan: Plan, seen: set[str]) -> str | None:
    if not isinstance(sample, dict) or not isinstance(sample.get("job"), str):
        return "not a sample"
    job = plan.jobs.get(sample["job"])
    if job is None or (job.allocator, job.case) != (sample.get("allocator"), sample.get("case")):
        return f"job '{sample['job']}' is not in this run's plan"
    if job.id in seen:
        return f"a second sample of job '{job.id}'"
    if not isinstance(sample.get("status"), str):
        return "the sample has no status"
    metrics = sample.get("metrics", {})
    if not isinstance(metrics, dict) or not all(
        type(value) in (int, float) and math.isfinite(value) for value in metrics.values()
    ):
        return "a metric is not a number"
    return None


def _read_samples(path: Path, plan: Plan) -> list[Sample]:
    if not path.is_file():
        raise UserError(f"{path} is missing; copy the whole result folder")
    samples = []
    seen: set[str] = set()
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                sample = json.loads(line)
            except ValueError:
                # A sample is written with its newline, so only a line without one can be torn.
                if not line.endswith(b"\n"):
                    message = f"{path}:{number}: skipped a torn (unfinished) last line"
                    warnings.warn(message, StoreWarning, stacklevel=2)
                    break
                problem: str | None = "not valid JSON"
            else:
                problem = _problem(sample, plan, seen)
            if problem:
                raise UserError(
                    f"{path}:{number}: damaged: {problem}; delete line {number} and use --resume "
                    "to take that sample again"
                )
            seen.add(sample["job"])
            samples.append(sample)
    return samples
