"""What performing a job gives. docs/result-format.md describes the stored form."""

import signal
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum

from msgspec import Struct

from allocbench.model.numbers import Number


class Status(StrEnum):
    OK = "ok"
    # The workload did not run to a clean end.
    EXIT = "exit"
    SIGNAL = "signal"
    TIMEOUT = "timeout"
    NOT_STARTED = "not-started"
    SETUP = "setup"
    VALIDATION = "validation"
    # Another allocator than the named one served it.
    NOT_PRELOADED = "not-preloaded"
    WRONG_ALLOCATOR = "wrong-allocator"
    # It ended cleanly, but without the right result.
    NO_OUTPUT = "no-output"
    NO_SCORE = "no-score"
    WRONG_OUTPUT = "wrong-output"
    INPUT_CHANGED = "input-changed"  # it read another version of a file than earlier samples did
    # A server or its load went wrong.
    NOT_READY = "not-ready"
    PORT_TAKEN = "port-taken"
    LOAD = "load"
    ERRORS = "errors"
    WORKER_DIED = "worker-died"
    SERVER_ERROR = "server-error"
    # A program without a bug failed, so the trials of the bug cannot count.
    CONTROL_FAILED = "control-failed"
    FALSE_ALARM = "false-alarm"
    # A case of `check` or of `cve verify` did not pass.
    FAIL = "fail"
    INVALID = "invalid"
    UNVERIFIED = "unverified"
    # These are never stored. An analysis uses them to say why it has no figure.
    PENDING = "pending"
    UNAVAILABLE = "unavailable"
    TOO_SHORT = "too-short"

    @property
    def failed(self) -> bool:
        """Whether something went wrong, as opposed to not having been measured."""
        return self not in (Status.OK, Status.PENDING, Status.UNAVAILABLE, Status.TOO_SHORT)


def ending_of(code: int) -> str:
    """Put an exit status, or a negated signal, into words."""
    if code >= 0:
        return f"exited with status {code}"
    with suppress(ValueError):
        return f"killed by {signal.Signals(-code).name}"
    return f"killed by signal {-code}"


@dataclass(frozen=True)
class Failure:
    status: Status
    detail: str


class Failed(Exception):
    """Voids the sample that is being taken. The failure is stored as that job's result."""

    def __init__(self, status: Status, detail: str) -> None:
        super().__init__(detail)
        self.status = status
        self.detail = detail


# Samples hold no cycles, and a run may have a million, so the collector is spared them.
class Sample(Struct, omit_defaults=True, gc=False):
    """The fields that the samples of every kind of run have."""

    job: str
    allocator: str
    case: str
    status: Status
    detail: str = ""  # a sentence about the failure
    started: Number | None = None  # Unix time
    elapsed: Number = 0  # seconds, set-up included
    node: str = ""  # the Slurm node that took it
    log: str = ""  # the workload's output; once stored, the name of the file that holds it

    @property
    def ok(self) -> bool:
        return self.status is Status.OK
