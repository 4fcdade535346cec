"""Lets several workloads be alive together while only one of them runs.

The work around a workload is written as a generator, which yields a `Player` when it has started a
tree that takes turns. It is resumed once every player of the group has ended, so that nobody's
preparing or checking falls into another's turn.
"""

import itertools
import random
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import TypeVar

from allocbench.execute.launcher import Tree, Turn

_T = TypeVar("_T")
_LEAST_SHARE = 0.25  # a player that is owed less than this share of a turn sits the round out


@dataclass(frozen=True)
class Player:
    tree: Tree
    partner: Tree | None = None  # runs during the same turns, as a server does for its load

    def take_turn(self, seconds: float, cpus: bytes) -> Turn | None:
        if self.partner:
            self.partner.proceed()
        turn = self.tree.take_turn(seconds, cpus)
        if self.partner:
            self.partner.pause()
        return turn


Playing = Generator[Player, None, _T]


def _play(players: dict[int, Player], lengths: Sequence[float], rng: random.Random) -> None:
    """Give turns in shuffled rounds. A turn that overran is made up for in the next one."""
    for player in players.values():
        player.tree.pause()  # answered once its launcher is ready
    used, cpus = dict.fromkeys(players, 0.0), b""
    for rounds in itertools.count(1):
        if not used:
            return
        for index in rng.sample(list(used), len(used)):
            owed = rounds * lengths[index] - used[index]
            if owed < _LEAST_SHARE * lengths[index]:
                continue
            if turn := players[index].take_turn(owed, cpus):
                used[index] = turn.total_seconds
                cpus = turn.cpus if any(turn.cpus) else cpus
            else:
                del used[index]


def together(
    works: Sequence[Playing[_T]], lengths: Sequence[float], rng: random.Random
) -> list[_T]:
    """Carry out the works, each in turns of its own length, and return their results in order."""
    results: dict[int, _T] = {}
    with ExitStack() as stack:
        for work in works:
            stack.enter_context(closing(work))
        while len(results) < len(works):
            players = {}
            for index, work in enumerate(works):
                try:
                    if index not in results:
                        players[index] = next(work)
                except StopIteration as finished:
                    results[index] = finished.value
            _play(players, lengths, rng)
    return [results[index] for index in range(len(works))]


def alone(work: Playing[_T]) -> _T:
    """Carry out a work that takes no turns."""
    return together([work], [], random.Random())[0]
