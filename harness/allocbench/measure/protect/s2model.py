"""The use-after-free game of S2malloc (Wang, Xu and Asokan, appendix E), in two forms.

`published` evaluates the paper's formulas. `simulated` plays the game on an abstract copy of the
design, and so shows what the formulas' simplifications cost. docs/protection.md compares both with
the real allocator.

    >>> round(published("S1").detection[-1], 3), round(published("S2").detection[-1], 3)
    (0.686, 0.969)
"""

import itertools
import math
import random
from dataclasses import dataclass

STRATEGIES = ("S1", "S2")
_ALIGNMENT = 16


@dataclass(frozen=True)
class Parameters:
    """Sizes are in bytes. The defaults are those of the paper's headline figures."""

    candidates: int = 256  # r
    nearby: int = 2  # d
    slot: int = 64  # b
    size: int = 48  # s
    field: int = 8  # l
    canary: int = 8  # c
    spray: int = 1  # m

    def __post_init__(self) -> None:
        if not 0 < self.field <= self.size <= self.slot:
            raise ValueError("the field must fit the object, and the object its slot")
        if self.canary < 1 or self.slot < self.field + 2 * (self.canary - 1):
            raise ValueError("the model needs canary >= 1 and slot >= field + 2 (canary - 1)")
        if not 0 <= 2 * self.nearby < self.candidates or not 1 <= self.spray <= self.candidates:
            raise ValueError("the slots checked, and the spray, must fit among the candidates")

    @property
    def offsets(self) -> int:
        return 1 + (self.slot - self.size) // _ALIGNMENT

    @property
    def hit(self) -> float:
        """A: the chance that one write lands on one victim's field."""
        return 1 / (self.candidates * self.offsets)

    @property
    def overlap(self) -> float:
        """D: the chance that a write at a random place in a free slot touches its canary."""
        slot, field, canary = self.slot, self.field, self.canary
        touching = slot * (field + canary - 1) - (field - 1) ** 2 - (canary - 1) ** 2
        return (touching - canary * field + 1) / ((slot - field + 1) * (slot - canary + 1))


@dataclass(frozen=True)
class Curves:
    """The chance that each side has won by the end of round 1, 2, and so on."""

    detection: list[float]
    success: list[float]


def _check(strategy: str) -> None:
    if strategy not in STRATEGIES:
        raise ValueError(f"the strategy must be one of {', '.join(STRATEGIES)}")


def _detection_in_round(strategy: str, given: Parameters, number: int) -> float:
    r, d = given.candidates, given.nearby
    if strategy == "S1":
        return (2 * d + 1) / r * given.overlap
    intact = r * ((r - given.overlap) / r) ** number
    window = math.prod(max(intact - i, 0) / (r - i) for i in range(2 * d + 1))
    return 1 - (intact - 2 * d) / (r - 2 * d) * window


def published(strategy: str, given: Parameters | None = None, rounds: int = 500) -> Curves:
    """Evaluate the paper's equations 3 to 13. A spray above 1 gives S1-spray and S2-spray."""
    _check(strategy)
    given = given or Parameters()
    hit = given.spray * given.hit
    playing, detected, succeeded = 1 - hit, 0.0, hit
    curves = Curves([], [])
    for number in range(1, rounds + 1):
        detection = _detection_in_round(strategy, given, number)
        detected += playing * detection
        succeeded += playing * hit
        playing *= (1 - detection) * (1 - hit)
        curves.detection.append(detected)
        curves.success.append(succeeded)
    return curves


class _Detected(Exception):
    pass


class _Heap:
    """One size class: a ring of candidates, refilled from a stack of freed slots."""

    def __init__(self, given: Parameters, chance: random.Random) -> None:
        self.given, self.chance = given, chance
        self.fresh = itertools.count()
        self.ring = list(itertools.islice(self.fresh, given.candidates))
        self.freed: list[int] = []
        self.canaries: dict[int, int] = {}  # where each freed slot's canary starts
        self.damaged: set[int] = set()

    def allocate(self) -> tuple[int, int]:
        """Return a slot, and the block's offset in it."""
        count, nearby = len(self.ring), self.given.nearby
        index = self.chance.randrange(count)
        window = (self.ring[(index + step) % count] for step in range(-nearby, nearby + 1))
        if self.damaged and not self.damaged.isdisjoint(window):
            raise _Detected
        slot = self.ring[index]
        self.ring[index] = self.freed.pop() if self.freed else next(self.fresh)
        self.canaries.pop(slot, None)
        return slot, _ALIGNMENT * self.chance.randrange(self.given.offsets)

    def free(self, slot: int) -> None:
        self.canaries[slot] = self.chance.randrange(self.given.slot - self.given.canary + 1)
        self.freed.append(slot)

    def write(self, slot: int, start: int) -> None:
        canary = self.canaries.get(slot)
        if canary is not None and -self.given.canary < canary - start < self.given.field:
            self.damaged.add(slot)


def _play(strategy: str, heap: _Heap, rounds: int, detected: list[int], won: list[int]) -> None:
    given = heap.given
    field = given.field * heap.chance.randrange(given.size // given.field)
    for number in range(rounds):
        try:
            if number == 0 or strategy == "S2":
                slot, offset = heap.allocate()
                heap.free(slot)
            victims = [heap.allocate() for _ in range(given.spray)]
        except _Detected:
            detected[number] += 1
            return
        if (slot, offset) in victims:
            won[number] += 1
            return
        heap.write(slot, offset + field)
        for victim, _ in victims:
            heap.free(victim)


def simulated(
    strategy: str,
    given: Parameters | None = None,
    rounds: int = 500,
    games: int = 2000,
    seed: int = 1,
) -> Curves:
    """Return the share of `games` that each side wins, played as `allocbench protect` does."""
    _check(strategy)
    chance, detected, won = random.Random(seed), [0] * rounds, [0] * rounds
    for _ in range(games):
        _play(strategy, _Heap(given or Parameters(), chance), rounds, detected, won)
    return Curves(*([n / games for n in itertools.accumulate(ends)] for ends in (detected, won)))
