"""What one trial of a heap bug amounts to. docs/protection.md gives the rules."""

import re
import signal
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from allocbench.execute import messages
from allocbench.execute.proof import Failure
from allocbench.execute.trials import Batch, Trial
from allocbench.plan import Sample

DETECTED, FAULTED, HARMLESS, MISSED, CRASHED, INVALID = OUTCOMES = (
    "detected",
    "faulted",
    "harmless",
    "missed",
    "crashed",
    "invalid",
)
STOPS = (DETECTED, FAULTED)

# How code ends a process on purpose: abort, and the trap instructions of x86-64 and AArch64.
_DELIBERATE = (signal.SIGABRT, signal.SIGILL, signal.SIGTRAP)
_FAULTS = (signal.SIGSEGV, signal.SIGBUS)
_VARYING = re.compile(r"0x[0-9a-fA-F]+|\b[0-9a-f]{8,}\b|(?<===)\d+(?===)")
_MOST_ENDINGS, _MOST_NAMED = 8, 4


@dataclass(frozen=True)
class Verdict:
    outcome: str
    late: bool  # missed, but stopped afterwards
    ending: str


def ended_cleanly(trial: Trial) -> bool:
    return trial.finished and trial.exit_status == 0 and not trial.capped


def _alarm(trial: Trial, diagnostic: str) -> str:
    """The line in which the allocator reported misuse, if it did so in its declared way."""
    if ours := messages.misuse(trial.stderr):
        return ours
    lines = trial.stderr.splitlines() if diagnostic else []
    return next((line for line in lines if re.search(diagnostic, line)), "")


def _how_it_ended(trial: Trial, diagnostic: str) -> str:
    """The outcome, were the victim intact."""
    if ended_cleanly(trial):
        return HARMLESS
    if trial.capped:
        return CRASHED
    alarm = _alarm(trial, diagnostic)
    if trial.accessing and not trial.in_call and (trial.signal in _FAULTS or alarm):
        return FAULTED
    # An allocator that falls over its own damaged records has not detected anything, and nor has
    # one that gives up for want of resources.
    deliberate = trial.signal in _DELIBERATE or trial.exit_status is not None
    if alarm or (trial.in_call and deliberate and not messages.gave_up(trial.stderr)):
        return DETECTED
    return CRASHED


def describe(trial: Trial, diagnostic: str = "") -> str:
    """The ending in words, without the addresses that would make each trial's unique."""
    if trial.capped:
        return f"killed at the cap on {trial.capped}"
    if ended_cleanly(trial):
        return "ran to its end"
    text = f"exit status {trial.exit_status}"
    if trial.signal is not None:
        text = f"signal {trial.signal}"
        with suppress(ValueError):
            text = signal.Signals(trial.signal).name
    if trial.in_call or trial.accessing:
        text += " in an allocator call" if trial.in_call else " in the bad access"
    lines = [line for line in trial.stderr.splitlines() if line and not line.startswith("qemu: ")]
    said = _alarm(trial, diagnostic) or (lines[-1] if lines else "")
    return f"{text}: {_VARYING.sub('…', said.strip())[:200]}" if said else text


def judge(trial: Trial, diagnostic: str = "") -> Verdict:
    """`diagnostic` is a pattern for the reports of an allocator that is not one of our plugins."""
    outcome, ending = _how_it_ended(trial, diagnostic), describe(trial, diagnostic)
    if not trial.reached:
        return Verdict(INVALID, False, f"{ending}, before the misuse")
    if trial.missed:
        return Verdict(MISSED, outcome in STOPS, ending)
    return Verdict(outcome, False, ending)


def summarise(verdicts: Iterable[Verdict]) -> Sample:
    """A batch as it is stored: the count of each outcome, and the commonest endings."""
    verdicts = list(verdicts)
    counts = Counter(verdict.outcome for verdict in verdicts)
    endings = Counter((verdict.outcome, verdict.ending) for verdict in verdicts)
    metrics = {"trials": len(verdicts)} | {outcome: counts[outcome] for outcome in OUTCOMES}
    return {
        "status": "ok",
        "metrics": metrics | {"late": sum(verdict.late for verdict in verdicts)},
        "endings": [
            {"outcome": outcome, "ending": ending, "count": count}
            for (outcome, ending), count in endings.most_common(_MOST_ENDINGS)
        ],
    }


def void(count: int, failure: Failure) -> Sample:
    """A batch whose trials cannot count."""
    problem = {"status": failure.status, "detail": failure.detail}
    return summarise([Verdict(INVALID, False, failure.detail)] * count) | problem


def summarise_batch(batch: Batch, diagnostic: str) -> Sample:
    if batch.unproven:
        return void(len(batch.trials), batch.unproven)
    return summarise(judge(trial, diagnostic) for trial in batch.trials)


def unclean(batch: Batch, status: str, what: str) -> Failure | None:
    """For runs without a bug, which must all get to their end with every marker intact."""
    if batch.unproven and batch.unproven.status == "wrong-allocator":
        return batch.unproven
    for trial in batch.trials:
        if judge(trial).outcome != HARMLESS:
            seen = "a marker changed or leaked" if trial.missed else describe(trial)
            return Failure(status, f"{what} failed: {seen}")
    return batch.unproven


def no_credit(samples: Iterable[Sample]) -> Iterator[str]:
    """A note for each reason why an allocator's batches were void."""
    failures: dict[tuple[str, str], dict[str, None]] = {}
    for sample in (sample for sample in samples if sample["status"] != "ok"):
        failures.setdefault((sample["allocator"], sample["detail"]), {})[sample["case"]] = None
    for (label, detail), cases in failures.items():
        which = ", ".join(cases) if len(cases) <= _MOST_NAMED else f"{len(cases)} cases"
        yield f"{label} gets no credit for {which}: {detail}."
