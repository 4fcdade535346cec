"""Places names beside the markers of a scatter plot, so that each is plainly its own marker's.

All lengths are in points. A name that another marker is nearly as close to gets a leader line.
"""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

Point = tuple[float, float]
Box = tuple[float, float, float, float]  # left, bottom, right, top
_Line = tuple[Point, Point]

RADIUS = 5.5  # of a marker, with its ring
MOST_NAMES = 36  # more cannot be read, and the search would take long
_REACHES = (6.5, 12, 18, 26, 36, 48, 64)  # from a marker's middle to its name
_DIRECTIONS = 24
_PLAINLY_NEARER = 1.7
_CORE = 3.5  # a leader that passes this near another marker seems to point at it
_TRIES, _PASSES = 12, 4
# What a flaw costs, in points of extra distance. A covered area costs its size.
_LEADER, _CROSSED_LEADER, _CROSSED_NAME, _CROSSED_MARKER, _COVERED = 8, 25, 80, 150, 400


@dataclass(frozen=True)
class Place:
    box: Box
    leader: _Line | None  # from the marker's middle to the edge of the box
    cost: float  # whatever the places of the other names
    span: Box  # it holds both the name and the marker


def _overlap(one: Box, other: Box) -> float:
    width = min(one[2], other[2]) - max(one[0], other[0])
    return width * max(min(one[3], other[3]) - max(one[1], other[1]), 0) if width > 0 else 0


def _nearest(box: Box, point: Point) -> Point:
    return min(max(point[0], box[0]), box[2]), min(max(point[1], box[1]), box[3])


def _passes_at(line: _Line, point: Point) -> float:
    """Return how near a line comes to a point, or infinity if it leads away from the point."""
    start, end, spot = (complex(*each) for each in (*line, point))
    along = ((spot - start) / (end - start)).real
    return abs(start + min(along, 1) * (end - start) - spot) if along > 0 else math.inf


def _cross(one: _Line, other: _Line) -> bool:
    def parts(line: _Line, ends: _Line) -> bool:
        (x, y), (to_x, to_y) = line
        first, second = ((to_x - x) * (b - y) - (to_y - y) * (a - x) for a, b in ends)
        return first * second < 0

    return parts(one, other) and parts(other, one)


def _cuts(line: _Line | None, box: Box) -> bool:
    """A line that runs through a box crosses one of its diagonals."""
    left, bottom, right, top = box
    diagonals = (((left, bottom), (right, top)), ((left, top), (right, bottom)))
    return line is not None and any(_cross(line, diagonal) for diagonal in diagonals)


def _places(marker: Point, size: Point, others: Sequence[Point], panel: Box) -> Iterator[Place]:
    for reach in _REACHES:
        for turn in range(_DIRECTIONS):
            angle = math.tau * turn / _DIRECTIONS
            across, up = round(math.cos(angle), 6), round(math.sin(angle), 6)
            left = marker[0] + reach * across - size[0] * ((across < 0) + (across == 0) / 2)
            bottom = marker[1] + reach * up - size[1] * (1 - up) / 2
            box = (left, bottom, left + size[0], bottom + size[1])
            side = (box[0] if across > 0 else box[2], bottom + size[1] / 2)
            edge = side if across else _nearest(box, marker)
            gaps = [math.dist(other, _nearest(box, other)) for other in others]
            own = math.dist(marker, _nearest(box, marker))
            plain = min(gaps, default=math.inf) > _PLAINLY_NEARER * own
            leader = None if plain and reach == _REACHES[0] else (marker, edge)
            cost = reach + abs(up) + (across < 0) / 2 + _COVERED * sum(g < RADIUS for g in gaps)
            cost += _COVERED * (size[0] * size[1] - _overlap(box, panel))
            if leader:
                crossed = sum(_passes_at(leader, other) < _CORE for other in others)
                square = not across or not up  # it would lie on the marker's own error bar
                cost += _LEADER * (1 + square) + _CROSSED_MARKER * crossed
            if not leader or reach > _REACHES[0]:  # a leader must be long enough to be seen
                x, y = marker
                span = (min(left, x), min(bottom, y), max(box[2], x), max(box[3], y))
                yield Place(box, leader, cost, span)


def _clash(one: Place, other: Place) -> float:
    a, b = one.span, other.span
    if a[0] > b[2] or b[0] > a[2] or a[1] > b[3] or b[1] > a[3]:
        return 0
    area = _overlap(one.box, other.box)
    cost = _COVERED + area if area else 0
    cost += _CROSSED_NAME * (_cuts(one.leader, other.box) + _cuts(other.leader, one.box))
    if one.leader and other.leader:
        cost += _CROSSED_LEADER * _cross(one.leader, other.leader)
    return cost


def _best(choices: Sequence[Place], taken: Sequence[Place]) -> Place:
    """The choices come cheapest first, so the search ends at one that cannot win."""
    best, least = choices[0], math.inf
    for choice in choices:
        if (cost := choice.cost) >= least:
            break
        for other in taken:
            if (cost := cost + _clash(choice, other)) >= least:
                break
        else:
            best, least = choice, cost
    return best


def _arrangement(choices: Sequence[Sequence[Place]], order: Sequence[int]) -> list[Place]:
    chosen: dict[int, Place] = {}
    for _ in range(_PASSES):
        before = dict(chosen)
        for index in order:
            chosen.pop(index, None)
            chosen[index] = _best(choices[index], list(chosen.values()))
        if chosen == before:
            break
    return [chosen[index] for index in range(len(choices))]


def _total(places: Sequence[Place]) -> float:
    return sum(p.cost + sum(_clash(p, q) for q in places[:n]) for n, p in enumerate(places))


def arrange(markers: Sequence[Point], sizes: Sequence[Point], panel: Point) -> list[Place]:
    """Return a place for each name, given its width and height, and the panel's.

    The names are those of the first markers, and there may be at most `MOST_NAMES`.
    """
    choices = []
    for index, (marker, size) in enumerate(zip(markers, sizes, strict=False)):
        others = [*markers[:index], *markers[index + 1 :]]
        choices.append(sorted(_places(marker, size, others, (0, 0, *panel)), key=lambda p: p.cost))
    # The names that choose first get the best places, so try several orders.
    dice, indices = random.Random(0), range(len(sizes))
    orders = (dice.sample(indices, len(indices)) for _ in range(_TRIES))
    return min((_arrangement(choices, order) for order in orders), key=_total)
