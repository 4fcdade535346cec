"""Judges samples against the baseline's.

This happens when results are read, not when they are taken, so that blocks may run in any order
and on any machine.
"""

from collections import defaultdict

from allocbench.allocators.catalogue import BASELINE
from allocbench.plan import Sample
from allocbench.store import Run
from allocbench.suites.model import Case


def baseline_outputs(run: Run) -> dict[str, set[str]]:
    """The baseline's digests by case. More than one means that the output is not repeatable."""
    digests = defaultdict(set)
    for sample in run.samples:
        if sample["allocator"] == BASELINE and "output" in sample:
            digests[sample["case"]].add(sample["output"])
    return digests


def samples(run: Run) -> list[Sample]:
    expected = baseline_outputs(run)
    identities = {key: Case.from_json(case).identity for key, case in run.plan.cases.items()}
    judged = []
    for stored in run.samples:
        sample = identities[stored["case"]] | stored | run.plan.jobs[stored["job"]].spec
        wanted = expected.get(sample["case"], ())
        if "output" in sample and len(wanted) == 1 and sample["output"] not in wanted:
            sample["status"] = "wrong-output"
            sample["detail"] = (
                f"its output differs from {BASELINE}'s (if it may, use --no-output-check)"
            )
            sample.pop("metrics", None)
        judged.append(sample)
    return judged
