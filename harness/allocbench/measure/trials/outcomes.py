"""What one trial of a heap bug amounts to. docs/protection.md gives the rules."""

import re
import signal
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from allocbench.execute import messages
from allocbench.measure.trials.running import Trial, Trials
from allocbench.model.plan import Job
from allocbench.model.samples import Failure, Status
from allocbench.model.trials import STOPPED, BatchSample, Counts, Ending, Outcome

# How code ends a process on purpose: abort, and the trap instructions of x86-64 and AArch64.
_DELIBERATE = (signal.SIGABRT, signal.SIGILL, signal.SIGTRAP)
_FAULTS = (signal.SIGSEGV, signal.SIGBUS)
_VARYING = re.compile(r"0x[0-9a-fA-F]+|\b[0-9a-f]{8,}\b|(?<===)\d+(?===)")
_MOST_ENDINGS = 8


@dataclass(frozen=True)
class Judgement:
    outcome: Outcome
    late: bool  # missed, but stopped afterwards
    ending: str


def ended_cleanly(trial: Trial) -> bool:
    return trial.finished and trial.exit_status == 0 and not trial.capped


def _alarm(trial: Trial, diagnostic: str) -> str:
    """Return the line in which the allocator reported misuse, or "" if it reported none."""
    if ours := messages.misuse(trial.stderr):
        return ours
    lines = trial.stderr.splitlines() if diagnostic else []
    return next((line for line in lines if re.search(diagnostic, line)), "")


def _how_it_ended(trial: Trial, diagnostic: str) -> Outcome:
    """Return the outcome that the trial would have if its victim were intact."""
    if ended_cleanly(trial):
        return Outcome.HARMLESS
    if trial.capped:
        return Outcome.CRASHED
    alarm = _alarm(trial, diagnostic)
    # An allocator's handler may turn a fault into an abort, whose report a closed stream loses.
    trapped = trial.signal in _FAULTS or (trial.fault and trial.signal in _DELIBERATE)
    # libc's own memcpy never gives up, so one that does is the allocator's, which checks bounds.
    checking = trial.in_call or trial.through_libc
    if trial.accessing and not trial.in_call and (trapped or (alarm and not checking)):
        return Outcome.FAULTED
    # An allocator that falls over its own damaged records has not detected anything, and nor has
    # one that gives up for want of resources.
    deliberate = trial.signal in _DELIBERATE or trial.exit_status is not None
    if alarm or (checking and deliberate and not messages.gave_up(trial.stderr)):
        return Outcome.DETECTED
    return Outcome.CRASHED


def describe(trial: Trial, diagnostic: str = "") -> str:
    """Put a trial's ending into words, without the addresses that differ from trial to trial."""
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


def judge(trial: Trial, diagnostic: str = "") -> Judgement:
    """Judge a trial. `diagnostic` matches the reports of an allocator that is not our plugin."""
    outcome, ending = _how_it_ended(trial, diagnostic), describe(trial, diagnostic)
    if not trial.reached:
        return Judgement(Outcome.INVALID, False, f"{ending}, before the misuse")
    if trial.missed:
        return Judgement(Outcome.MISSED, outcome in STOPPED, ending)
    if trial.unexplained and outcome not in STOPPED:
        return Judgement(Outcome.INVALID, False, f"{ending}, which the case does not explain")
    return Judgement(outcome, False, ending)


def _sample(job: Job[Any], judgements: Sequence[Judgement]) -> BatchSample:
    outcomes = Counter(judgement.outcome for judgement in judgements)
    endings = Counter((judgement.outcome, judgement.ending) for judgement in judgements)
    return BatchSample(
        *job.identity,
        Status.OK,
        metrics=Counts.of(outcomes, late=sum(judgement.late for judgement in judgements)),
        endings=[Ending(*ending, count) for ending, count in endings.most_common(_MOST_ENDINGS)],
    )


def void(job: Job[Any], count: int, failure: Failure) -> BatchSample:
    """Return the sample of a batch whose trials cannot count."""
    sample = _sample(job, [Judgement(Outcome.INVALID, False, failure.detail)] * count)
    sample.status, sample.detail = failure.status, failure.detail
    return sample


def summarise(job: Job[Any], batch: Trials, diagnostic: str) -> BatchSample:
    """Return a batch as it is stored: the count of each outcome, and the commonest endings."""
    if batch.unproven:
        return void(job, len(batch.trials), batch.unproven)
    return _sample(job, [judge(trial, diagnostic) for trial in batch.trials])


def unclean(batch: Trials, status: Status, what: str) -> Failure | None:
    """Check trials that have no bug: each must run to its end with every marker intact."""
    if batch.unproven and batch.unproven.status is Status.WRONG_ALLOCATOR:
        return batch.unproven
    for trial in batch.trials:
        if judge(trial).outcome is not Outcome.HARMLESS:
            seen = "a marker changed or leaked" if trial.missed else describe(trial)
            return Failure(status, f"{what} failed: {seen}")
    return batch.unproven
