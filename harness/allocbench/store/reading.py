"""Reads a result folder, and refuses one that is damaged."""

import gc
import gzip
import itertools
import warnings
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from msgspec import Struct

from allocbench.base.errors import UserError
from allocbench.model.numbers import Positive
from allocbench.model.plan import AnyPlan
from allocbench.model.provenance import Provenance
from allocbench.model.runs import AnyRun, Run
from allocbench.model.samples import Sample
from allocbench.store import documents, records
from allocbench.store.documents import Damage

FORMAT = 1
HEADER, SAMPLES, STOP = "run.json", "samples.jsonl", "stop.json"
COMPRESSED_SAMPLES = f"{SAMPLES}.gz"


class StoreWarning(UserWarning):
    """Something was skipped, and the rest of the results are sound."""


class Version(Struct):
    format: Positive


class _Header(Struct):
    provenance: Any
    plan: Any
    created: str = ""


class Stop(Struct):
    """stop.json: the block after which a run had measured enough, and why."""

    after: str
    reason: str


def read(folder: Path, quietly: bool = False) -> AnyRun:
    """Read a result folder. A torn last line is skipped, with a warning unless `quietly`."""
    with _no_collection():
        plan, provenance = _read_header(folder)
        plan = _cut_short(plan, folder / STOP)
        return Run(folder, plan, provenance, _read_samples(samples_file(folder), plan, quietly))


def read_runs(dirs: Iterable[str | PathLike[str]], emulated_ratios: bool = False) -> list[AnyRun]:
    """Read several result folders. A folder that is named twice is read once."""
    folders = {Path(folder).resolve(): Path(folder) for folder in dirs}
    if not folders:
        raise UserError("name at least one result folder")
    return [replace(read(folder), emulated_ratios=emulated_ratios) for folder in folders.values()]


def read_documents(run: AnyRun) -> list[dict[str, Any]]:
    """Return `run.samples` as they are stored, with any keys that this version does not know."""
    with _lines(samples_file(run.folder)) as lines:
        stored = itertools.islice((line for line in lines if not line.isspace()), len(run.samples))
        return list(map(documents.parse, stored))


def samples_file(folder: Path) -> Path:
    """Return the file of samples, which the user may have compressed."""
    plain, compressed = folder / SAMPLES, folder / COMPRESSED_SAMPLES
    return compressed if compressed.exists() and not plain.exists() else plain


@contextmanager
def _lines(path: Path) -> Iterator[Iterable[bytes]]:
    try:
        with gzip.open(path) if path.name == COMPRESSED_SAMPLES else path.open("rb") as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path}: damaged: {error}; restore it from a copy") from None


@contextmanager
def _no_collection() -> Iterator[None]:
    """Pause the garbage collector. JSON has no cycles, and looking for them is most of a read."""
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


def _cut_short(plan: AnyPlan, path: Path) -> AnyPlan:
    """A run that had measured enough is complete at the checkpoint where it stopped."""
    if not path.exists():
        return plan
    data = path.read_bytes()
    try:
        stop = documents.typed(documents.parse(data), Stop)
        if all(block.id != stop.after for block in plan.blocks):
            raise Damage("the plan has no such block", ("after",))
    except Damage as damage:
        raise _damaged(path, data, damage, "delete it, and --resume will write it anew") from None
    return replace(plan.up_to(stop.after), notes=[*plan.notes, stop.reason])


def _read_header(folder: Path) -> tuple[AnyPlan, Provenance]:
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
        if (version := documents.typed(document, Version).format) > FORMAT:
            raise UserError(
                f"{path}:{documents.line_of(data, ('format',))}: format version {version} is newer "
                f"than this allocbench reads ({FORMAT}); upgrade allocbench"
            )
        header = documents.typed(document, _Header)
        return records.decode_plan(header.plan), records.decode_provenance(header.provenance)
    except Damage as damage:
        raise _damaged(path, data, damage, "restore it from a copy") from None


def _read_samples(path: Path, plan: AnyPlan, quietly: bool) -> list[Sample]:
    if not path.is_file():
        raise UserError(f"{path} is missing; copy the whole result folder")
    samples: dict[str, Sample] = {}
    with _lines(path) as lines:
        for number, line in enumerate(lines, 1):
            if line.isspace():
                continue
            try:
                sample = records.decode_sample(documents.parse(line), plan)
                if samples.setdefault(sample.job, sample) is not sample:
                    raise Damage(f"a second sample of job {sample.job!r}")
            except Damage as damage:
                # A sample is written with its newline, so only a line without one can be torn.
                if damage.line and not line.endswith(b"\n"):
                    message = f"{path}:{number}: skipped a torn (unfinished) last line"
                    if not quietly:
                        warnings.warn(message, StoreWarning, stacklevel=2)
                    break
                raise UserError(
                    f"{path}:{number}: damaged: {damage}; delete line {number} and use --resume "
                    "to take that sample again"
                ) from None
    return list(samples.values())
