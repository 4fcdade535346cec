"""From the flags of `allocbench protect` to a plan."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from allocbench import s2model
from allocbench.allocators import specs as allocator_specs
from allocbench.allocators.specs import Allocator
from allocbench.base import paths
from allocbench.base.errors import UserError, unknown
from allocbench.build import probes
from allocbench.kinds.protect import catalogue, outside
from allocbench.kinds.protect.catalogue import GAME, LAYOUT, MODEL, OUTSIDE, PROBES, Case
from allocbench.plan import Block, Job, Plan

# Round sizes leave power-of-two allocators half a slot of padding, so others are here too: 40 and
# 1,000 fill a glibc chunk exactly, and 255 ends at a power-of-two slot's last byte.
SIZES = {
    PROBES: [16, 40, 255, 1000, 4096, 50_000, 1 << 20],
    LAYOUT: [48, 1000, 20_000],
    GAME: [16, 64, 1000, 8000],
}
TRIALS = {PROBES: 25, GAME: 100, MODEL: 1000, OUTSIDE: 10}
MODEL_LABEL = "s2malloc:model"
MODEL_SIZE = s2model.Parameters().size
_MODEL_OPTIONS = "zero_below=0,canary_bytes=0"
_LAYOUT_PROCESSES = 3


@dataclass(frozen=True)
class Wishes:
    """The flags of `allocbench protect` that are its own."""

    names: tuple[str, ...]
    trials: int | None
    sizes: list[int] | None
    sprays: list[int]
    rounds: int
    suite_dir: Path | None
    rules: dict[str, Any]


def make_plan(wishes: Wishes, allocators: list[Allocator], arch: str, seed: int) -> Plan:
    cases = _choose(wishes, arch)
    blocks = [
        _block(name, spec, [allocator.label for allocator in allocators])
        for name, case in cases.items()
        for spec in _specs(case, wishes)
    ]
    modelled = {name: case for name, case in cases.items() if case.model}
    if modelled and any(allocator.name == "s2malloc" for allocator in allocators):
        allocators = [*allocators, _model_allocator(allocators)]
        blocks += [
            _block(name, spec | {"size": MODEL_SIZE}, [MODEL_LABEL])
            for name, case in modelled.items()
            for spec in _specs(replace(case, part=MODEL), wishes)
        ]
    programs = {"probe": probes.probe_program()}
    if LAYOUT in cases:
        programs["addresses"] = probes.address_program()
    files = [case.probe for case in cases.values() if case.part == OUTSIDE]
    if files:
        programs["observer.so"] = probes.observer_library()
    return Plan(
        kind="protect",
        arch=arch,
        seed=seed,
        allocators=allocators,
        cases={name: asdict(case) for name, case in cases.items()},
        blocks=blocks,
        programs=programs,
        files=files,
        settings=wishes.rules | {"rounds": wishes.rounds},
        parallel=True,
    )


def _choose(wishes: Wishes, arch: str) -> dict[str, Case]:
    """A name is that of a case, a bug class or a part. With none, everything at hand is run."""
    known = catalogue.cases()
    if wishes.suite_dir:
        known |= {
            f"{OUTSIDE}/{path.name}": Case(OUTSIDE, OUTSIDE, "", paths.portable(path))
            for path in outside.programs(wishes.suite_dir, arch)
        }
    elif OUTSIDE in wishes.names:
        raise UserError(f"-b {OUTSIDE} needs a tree that you have built: give it as --suite-dir")
    # A bug class has hyphens where a probe has underscores: double-free holds double_free.
    aliases = {
        name: {name, case.group.replace(" ", "-"), case.part} for name, case in known.items()
    }
    valid = set().union(*aliases.values())
    wanted = {name.replace(" ", "-") for name in wishes.names}
    for name in sorted(wanted - valid):
        raise unknown("probe", name, valid)
    return {name: case for name, case in known.items() if not wanted or aliases[name] & wanted}


def _specs(case: Case, wishes: Wishes) -> Iterator[dict[str, Any]]:
    """The jobs of one case under one allocator. Each is a batch of trials."""
    if case.part == LAYOUT:
        for size in [*(wishes.sizes or SIZES[LAYOUT]), None]:
            yield {"part": LAYOUT, "size": size, "trials": _LAYOUT_PROCESSES}
        return
    sizes = (wishes.sizes or SIZES[case.part]) if case.part in SIZES else [None]
    for size in sizes:
        for spray in wishes.sprays if case.sprays else [1]:
            spec = {"part": case.part, "size": size, "trials": wishes.trials or TRIALS[case.part]}
            yield spec | ({"spray": spray} if case.part in (GAME, MODEL) else {})


def _block(name: str, spec: dict[str, Any], labels: list[str]) -> Block:
    words = [spec["part"], name, spec["size"], spec.get("spray"), f"n{spec['trials']}"]
    key = "/".join(str(word) for word in words if word is not None)
    return Block(key, [Job(f"{key}/{label}", label, name, spec) for label in labels])


def _model_allocator(allocators: list[Allocator]) -> Allocator:
    if any(allocator.label == MODEL_LABEL for allocator in allocators):
        raise UserError(f"the label '{MODEL_LABEL}' is taken by the game's model; choose another")
    return replace(allocator_specs.parse(f"s2malloc:{_MODEL_OPTIONS}"), label=MODEL_LABEL)
