"""Runs a case's steps one after another. Times add up, and memory is that of the largest."""

import shlex
from collections import Counter

from allocbench.execute import messages
from allocbench.execute.proof import Failure
from allocbench.execute.workbench import Result
from allocbench.kinds.run import outputs
from allocbench.kinds.run.drivers import Attempt
from allocbench.plan import Sample


def measure(attempt: Attempt) -> Sample:
    case = attempt.case
    results: list[Result] = []
    log: list[str] = []
    sample: Sample = {"status": "ok"}
    failure = _run_steps(attempt, results, log)
    if not failure:
        try:
            if digest := outputs.digest(case.outputs, results, attempt.cwd):
                sample["output"] = digest
            figures = outputs.figures(case.metrics, results)
            sample |= memory_of(results) if attempt.watches_memory else time_of(results, figures)
        except outputs.Missing as missing:
            failure = missing.failure
    if failure:
        sample = {"status": failure.status, "detail": failure.detail}
    return sample | evidence_of(results) | {"log": "".join(log)}


def _run_steps(attempt: Attempt, results: list[Result], log: list[str]) -> Failure | None:
    for step in attempt.case.steps:
        command = attempt.command(step)
        for needed in (command.cwd, command.stdin):
            if needed and not needed.exists():
                return Failure("not-started", f"{needed} does not exist")
        result = attempt.bench.run(
            command,
            attempt.allocator if step.measured else None,
            attempt.folder,
            footprint=step.measured and attempt.watches_memory,
            exempt=attempt.case.exempt,
        )
        failure = result.failure(attempt.case.exit_status if step.measured else 0)
        if (text := result.log()) or failure:
            log.append(f"$ {shlex.join(command.argv)}\n{text}--- {result.usage.ending} ---\n")
        if step.measured:
            results.append(result)
        elif failure:
            status = "validation" if results else "setup"
            return Failure(status, f"{command.argv[0]} {failure.detail}")
        if failure:
            return failure
    return None


def time_of(results: list[Result], figures: dict[str, float]) -> Sample:
    usages = [result.usage for result in results]
    metrics = {
        "time": sum(usage.seconds for usage in usages),
        "cpu": sum(usage.user_seconds + usage.system_seconds for usage in usages),
        "max_rss": max(usage.max_rss_mib for usage in usages),
    }
    return {"metrics": metrics | figures}


def memory_of(results: list[Result]) -> Sample:
    metrics: Counter[str] = Counter()
    series: dict[str, list[object]] = {}
    timeline = []
    for result in results:
        offset = (result.usage.start_ns - results[0].usage.start_ns) / 1e9
        timeline += [(round(offset + seconds, 4), mib) for seconds, mib in result.usage.timeline]
        counters = result.counters()
        metrics.update({f"counter.{name}": value for name, value in counters.totals.items()})
        for name, points in counters.series.items():
            shifted = [(round(offset + seconds, 4), *rest) for seconds, *rest in points]
            series[name] = [*series.get(name, []), *shifted]
    peaks = {}
    if all(result.usage.footprint_mib for result in results):
        largest = max((result.usage for result in results), key=lambda u: u.footprint_mib or 0)
        peaks = {"memory": largest.footprint_mib}
        if largest.lazy_free_mib:
            peaks["lazy_free"] = largest.lazy_free_mib
    sample = {
        "metrics": peaks | dict(metrics),
        "timeline": timeline,
        "watched_max_rss": max(result.usage.max_rss_mib for result in results),
    }
    return sample | ({"series": series} if series else {})


def evidence_of(results: list[Result]) -> Sample:
    """What is kept of every sample, good or bad."""
    served = {tuple(row.values()): row for result in results for row in result.proof.served}
    notes = [note for result in results for note in messages.notes(result.stderr)]
    evidence: Sample = {"served": list(served.values())}
    if results:
        evidence |= {
            "exit_status": results[-1].usage.exit_status,
            "signal": results[-1].usage.signal,
        }
    if notes:
        evidence["notes"] = list(dict.fromkeys(notes))
    if any(result.usage.left_processes for result in results):
        evidence["left_processes"] = True
    return evidence
