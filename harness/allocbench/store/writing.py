"""Writes a result folder so that a kill at any moment loses no finished sample."""

import base64
import fcntl
import hashlib
import json
import os
import re
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Self

from allocbench.base import host
from allocbench.base.errors import UserError
from allocbench.base.files import write_atomically
from allocbench.model.cost import CostSample
from allocbench.model.plan import AnyPlan
from allocbench.model.provenance import Provenance
from allocbench.model.runs import AnyRun
from allocbench.model.samples import Sample
from allocbench.store import records
from allocbench.store.reading import FORMAT, HEADER, SAMPLES, STOP, Stop, samples_file


def fresh_folder(kind: str) -> Path:
    """Claim a new folder under results/, named by the kind of run and the time."""
    stem = f"{kind}-{datetime.now():%Y%m%d-%H%M%S}"
    names = (stem if attempt == 1 else f"{stem}-{attempt}" for attempt in count(1))
    while True:
        folder = Path("results", next(names))
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        return folder


def check_unused(folder: Path) -> None:
    if (folder / HEADER).exists():
        raise UserError(
            f"{folder} already holds a run, and results are never overwritten; "
            f"choose another --out, or continue it with --resume {folder}"
        )
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} exists and is not an empty folder; choose another --out")


def create(folder: Path, plan: AnyPlan, provenance: Provenance) -> None:
    header = {
        "format": FORMAT,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "provenance": provenance,
        "plan": plan,
    }
    text = records.dumps(header, indent=1)
    folder.mkdir(parents=True, exist_ok=True)
    check_unused(folder)
    (folder / SAMPLES).touch(exist_ok=False)  # of two runs that race for the folder, one fails here
    write_atomically(folder / HEADER, f"{text}\n")


def differences(then: Provenance, now: Provenance) -> list[str]:
    """Return the reasons why samples taken under these two provenances cannot be compared."""
    changes = [
        f"the host's {key} was {getattr(then.host, key)} and is now {getattr(now.host, key)}"
        for key in host.IDENTITY
        if getattr(then.host, key) != getattr(now.host, key)
    ]
    changes += [
        f"the library of {label} has changed"
        for label in now.libraries
        if then.build_of(label) != now.build_of(label)
    ]
    changes += [
        f"the program {name} has changed"
        for name, digest in now.programs.items()
        if then.programs.get(name) != digest
    ]
    versions = {
        "allocbench": (then.allocbench, now.allocbench),
        "python": (then.python, now.python),
    }
    changes += [f"{n} was version {a} and is now {b}" for n, (a, b) in versions.items() if a != b]
    if then.memory_method != now.memory_method:
        changes.append(f"memory was {then.memory_method} and would be {now.memory_method}")
    if then.emulator != now.emulator:
        changes.append("the emulator or its page size has changed")
    return changes


def check_resumable(run: AnyRun, now: Provenance) -> None:
    """Refuse to add samples that would not be comparable with those already stored."""
    if changes := differences(run.provenance, now):
        raise UserError(
            f"cannot resume {run.folder}: {'; '.join(changes)}. Old and new samples would not be "
            "comparable, so restore that or start a new run"
        )


class Writer:
    """Appends samples. Holding one keeps every other allocbench from writing to the folder."""

    def __init__(self, folder: Path) -> None:
        if (path := samples_file(folder)).name != SAMPLES:
            raise UserError(f"cannot add samples to {path}; unpack it with gunzip first")
        self._folder = folder
        self._file = (folder / SAMPLES).open("a+b")
        self._mended = False
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._file.close()
            raise UserError(f"another allocbench is writing to {folder}; let it finish") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._file:
            os.fsync(self._file.fileno())

    def _mend_last_line(self) -> None:
        """Make sure that the next sample starts a line, keeping whatever `read` would keep."""
        self._file.seek(0)
        data = self._file.read()
        last = data[data.rfind(b"\n") + 1 :]
        try:
            json.loads(last)
            self._file.write(b"\n")
        except ValueError:
            self._file.truncate(len(data) - len(last))
        self._mended = True

    def stop(self, after: str, reason: str) -> None:
        """Record that the run is complete with this block."""
        os.fsync(self._file.fileno())
        write_atomically(self._folder / STOP, f"{records.dumps(Stop(after, reason))}\n")

    def _keep(self, sample: Sample, pattern: str, data: bytes) -> str:
        readable = re.sub(r"[^A-Za-z0-9.=]+", "-", sample.job).strip("-.")[:100]
        unique = hashlib.sha256(os.fsencode(sample.job)).hexdigest()[:6]
        name = pattern.format(f"{readable}-{unique}")
        (self._folder / name).parent.mkdir(exist_ok=True)
        (self._folder / name).write_bytes(data)
        return name

    def append(self, sample: Sample) -> None:
        """Store a sample. Its log and recordings move to files, whose names take their places."""
        if not self._mended:
            self._mend_last_line()
        if sample.log:
            sample.log = self._keep(sample, "logs/{}.log", sample.log.encode(errors="replace"))
        if isinstance(sample, CostSample) and sample.recordings:
            sample.recordings = [
                self._keep(sample, f"perf/{{}}-{number}.data.gz", base64.b64decode(data))
                for number, data in enumerate(sample.recordings, 1)
            ]
        line = records.dumps(sample, separators=(",", ":"), allow_nan=False)
        self._file.write(line.encode() + b"\n")
        self._file.flush()
