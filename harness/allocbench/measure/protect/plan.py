"""From the flags of `allocbench protect` to a plan."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from allocbench.allocators import specs
from allocbench.base import paths, target
from allocbench.base.errors import UserError, unknown
from allocbench.measure.protect import catalogue, s2model, security_programs
from allocbench.measure.protect.juliet import tree as juliet
from allocbench.measure.protect.juliet.trials import DICE, OBSERVER
from allocbench.measure.trials import memcheck, programs
from allocbench.model.allocators import Allocator
from allocbench.model.plan import Block, Job, Kind, Plan
from allocbench.model.protect import (
    MODEL_LABEL,
    Part,
    ProbeCase,
    ProbeSpec,
    ProtectPlan,
    ProtectSettings,
)
from allocbench.model.trials import TrialRules

# Round sizes leave power-of-two allocators half a slot of padding, so others are here too: 40 and
# 1,000 fill a glibc chunk exactly, and 255 ends at a power-of-two slot's last byte.
_PROBE_SIZES = [16, 40, 255, 1000, 4096, 50_000, 1 << 20]
SIZES = {
    Part.PROBES: _PROBE_SIZES,
    Part.PERSISTENT: _PROBE_SIZES,
    Part.LAYOUT: [48, 1000, 20_000],
    Part.GAME: [16, 64, 1000, 8000],
}
TRIALS = {
    Part.PROBES: 25,
    Part.PERSISTENT: 10,
    Part.GAME: 100,
    Part.MODEL: 1000,
    Part.SECURITY_PROGRAMS: 10,
    Part.JULIET: 5,
}
MODEL_SIZE = s2model.Parameters().size
# As the paper's analysis assumes: only a short canary in every free slot, and none in a live one.
MODEL_OPTIONS = "zero_below=0,canary_bytes=0,release_from=65537"
_LAYOUT_PROCESSES = 3


@dataclass(frozen=True)
class ProtectOptions:
    """The flags that only `allocbench protect` has."""

    names: tuple[str, ...]
    trials: int | None
    sizes: list[int] | None
    sprays: list[int]
    rounds: int
    attack_budget: int
    suite_dir: Path | None
    rules: TrialRules


def make_plan(
    options: ProtectOptions, allocators: list[Allocator], arch: str, seed: int
) -> ProtectPlan:
    foreign, left_out = _foreign_cases(options, arch)
    cases = _choose(options, catalogue.cases() | foreign)
    labels = [allocator.label for allocator in allocators]
    blocks = [
        _block(name, spec, labels)
        for name, case in cases.items()
        if case.part is not Part.JULIET
        for spec in _specs(case, options)
    ]
    from_juliet = {name: case for name, case in cases.items() if case.part is Part.JULIET}
    # A case's first job waits for valgrind. Its other jobs come later, or they would wait too.
    whole = [_block(n, s, labels) for n, case in from_juliet.items() for s in _specs(case, options)]
    blocks += [Block(f"{block.id}/first", block.jobs[:1]) for block in whole]
    blocks += [Block(block.id, block.jobs[1:]) for block in whole if block.jobs[1:]]
    modelled = {name: case for name, case in cases.items() if case.model}
    if modelled and any(allocator.name == "s2malloc" for allocator in allocators):
        allocators = [*allocators, _model_allocator(allocators)]
        blocks += [
            _block(name, structs.replace(spec, size=MODEL_SIZE), [MODEL_LABEL])
            for name, case in modelled.items()
            for spec in _specs(replace(case, part=Part.MODEL), options)
        ]
    built = {"probe": programs.probe_program()}
    if Part.LAYOUT in cases:
        built["addresses"] = programs.address_program()
    files = [case.probe for case in cases.values() if case.part == Part.SECURITY_PROGRAMS]
    if from_juliet:
        _check_valgrind(arch)
        built[DICE] = programs.dice_library()
        for bad in (paths.locate(case.probe) for case in from_juliet.values()):
            files += map(paths.portable, (bad, juliet.twin_of(bad)))
    if files:
        built[OBSERVER] = programs.observer_library()
    chosen = {case.group for case in from_juliet.values()}
    reasons = Counter(reason for cwe, reason in left_out if cwe in chosen)
    skipped = ", ".join(f"{count} {reason}" for reason, count in reasons.items())
    return Plan(
        kind=Kind.PROTECT,
        arch=arch,
        seed=seed,
        allocators=allocators,
        cases=cases,
        blocks=blocks,
        programs=built,
        files=files,
        notes=[f"Juliet cases that are not run: {skipped}."] if skipped else [],
        settings=ProtectSettings(**structs.asdict(options.rules), rounds=options.rounds),
        parallel=True,
    )


def _check_valgrind(arch: str) -> None:
    if arch != target.arch():
        raise UserError(f"Juliet needs valgrind, which cannot run {arch} programs on this machine")
    if not target.which("valgrind"):
        raise UserError(memcheck.MISSING)


def _foreign_cases(
    options: ProtectOptions, arch: str
) -> tuple[dict[str, ProbeCase], list[tuple[str, str]]]:
    """Return the cases of the tree at --suite-dir, and those of Juliet's that must not be run."""
    names, tree = options.names, options.suite_dir
    wants_juliet = any(name == Part.JULIET or name.startswith("CWE") for name in names)
    if not tree:
        if wants_juliet or Part.SECURITY_PROGRAMS in names:
            part = Part.JULIET if wants_juliet else Part.SECURITY_PROGRAMS
            raise UserError(f"-b {part} needs a tree that you have built: give it as --suite-dir")
        return {}, []
    if Part.SECURITY_PROGRAMS not in names and (wants_juliet or juliet.is_tree(tree)):
        return juliet.find(tree, arch)
    return {
        f"{Part.SECURITY_PROGRAMS}/{path.name}": ProbeCase(
            Part.SECURITY_PROGRAMS, Part.SECURITY_PROGRAMS, "", paths.portable(path)
        )
        for path in security_programs.find(tree, arch)
    }, []


def _choose(options: ProtectOptions, known: dict[str, ProbeCase]) -> dict[str, ProbeCase]:
    """Return the cases that -b names, directly or by bug class or part. Without -b, return all."""
    # A bug class has hyphens where a probe has underscores: double-free holds double_free.
    aliases = {
        name: {name, case.group.replace(" ", "-"), case.part} for name, case in known.items()
    }
    valid = set().union(*aliases.values())
    wanted = {name.replace(" ", "-") for name in options.names}
    for name in sorted(wanted - valid):
        raise unknown("probe", name, valid)
    return {name: case for name, case in known.items() if not wanted or aliases[name] & wanted}


def _specs(case: ProbeCase, options: ProtectOptions) -> Iterator[ProbeSpec]:
    """Yield the spec of each job that one allocator gets for this case."""
    if case.part is Part.LAYOUT:
        for size in [*(options.sizes or SIZES[Part.LAYOUT]), None]:  # None is for mixed sizes
            yield ProbeSpec(Part.LAYOUT, size, _LAYOUT_PROCESSES)
        return
    sizes = (options.sizes or SIZES[case.part]) if case.part in SIZES else [None]
    sprays = (
        (options.sprays if case.sprays else [1]) if case.part in (Part.GAME, Part.MODEL) else [None]
    )
    budget = options.attack_budget if case.part is Part.PERSISTENT else None
    for size, spray in itertools.product(sizes, sprays):
        yield ProbeSpec(case.part, size, options.trials or TRIALS[case.part], spray, budget)


def _block(name: str, spec: ProbeSpec, labels: list[str]) -> Block[ProbeSpec]:
    words = [spec.part, name, spec.size, spec.spray, spec.budget, f"n{spec.trials}"]
    key = "/".join(str(word) for word in words if word is not None)
    return Block(key, [Job(f"{key}/{label}", label, name, spec) for label in labels])


def _model_allocator(allocators: list[Allocator]) -> Allocator:
    if any(allocator.label == MODEL_LABEL for allocator in allocators):
        raise UserError(f"the label '{MODEL_LABEL}' is taken by the game's model; choose another")
    return replace(specs.parse(f"s2malloc:{MODEL_OPTIONS}"), label=MODEL_LABEL)
