"""Runs a case's steps one after another."""

from allocbench.kinds.run import outputs
from allocbench.kinds.run.drivers import Attempt
from allocbench.plan import Sample


def perform(attempt: Attempt) -> Sample:
    case, results = attempt.case, attempt.results
    attempt.write_files()
    for step in case.steps:
        if step.measured:
            attempt.measure(attempt.command(step))
        else:
            attempt.assist(attempt.command(step), "validation" if results else "setup")
    digest = outputs.digest(case.outputs, results, attempt.cwd)
    sample = attempt.instrument.read(results, outputs.figures(case.metrics, results))
    return sample | ({"output": digest} if digest else {})
