"""What a report says about the guard method, on which a plugin's rates can depend."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from allocbench.measure.trials.analysis import AnyBatch, guard_methods
from allocbench.model.runs import AnyRun


def of_run(run: AnyRun) -> dict[str, str]:
    return guard_methods((sample.allocator, sample) for sample in run.samples)


def of_batches(batches: Iterable[AnyBatch]) -> dict[str, str]:
    return guard_methods((batch.allocator, batch.sample) for batch in batches)


def notes(methods: dict[str, str]) -> list[str]:
    """Return a sentence that names each allocator's method, unless none is known."""
    users = defaultdict(list)
    for name, method in methods.items():
        users[method].append(name)
    parts = [f"{method} for {', '.join(names)}" for method, names in users.items()]
    return [f"Guard method in use: {'; '.join(parts)}."] if parts else []


def warnings(methods: dict[str, str]) -> list[str]:
    """Return a warning if figures that stand side by side, or in one mean, mix the methods."""
    if len({method for own in methods.values() for method in own.split(" and ")}) < 2:
        return []
    return [f"{notes(methods)[0]} A rate can depend on the method, so these are not all alike."]


def changes(old: AnyRun, new: AnyRun, labels: Sequence[str]) -> Iterator[str]:
    then, now = of_run(old), of_run(new)
    for label in labels:
        before, after = (each.get(label, "not recorded") for each in (then, now))
        if before != after:
            yield (
                f"The guard method of {label} was {before} and is {after}. "
                "A change of method can move its rates by itself."
            )
