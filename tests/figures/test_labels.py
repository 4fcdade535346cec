"""The placing of names in a scatter plot."""

import itertools
import math
import random

import pytest
from matplotlib.path import Path
from matplotlib.transforms import Bbox

from allocbench.render import labels

PANEL = (220, 260)
SIZE = (36, 8)


def distance(box, point):
    left, bottom, right, top = box
    x, y = point
    return math.hypot(max(left - x, 0, x - right), max(bottom - y, 0, y - top))


def scattered(seed, count):
    dice = random.Random(seed)
    return [(25 + min(dice.expovariate(1 / 45), 170), dice.uniform(30, 230)) for _ in range(count)]


@pytest.mark.parametrize(("seed", "count"), list(itertools.product(range(4), (1, 12, 30))))
def test_every_name_is_readable_and_plainly_its_own_markers(seed, count):
    markers = scattered(seed, count)
    places = labels.arrange(markers, [SIZE] * count, PANEL)
    boxes = [Bbox.from_extents(*place.box) for place in places]
    assert not any(one.fully_overlaps(other) for one, other in itertools.combinations(boxes, 2))
    for marker, place, box in zip(markers, places, boxes, strict=True):
        assert 0 <= box.x0 < box.x1 <= PANEL[0]
        assert 0 <= box.y0 < box.y1 <= PANEL[1]
        others = [distance(place.box, other) for other in markers if other != marker]
        assert min(others, default=math.inf) >= labels.RADIUS
        if place.leader:
            assert place.leader[0] == marker
            assert distance(place.box, place.leader[1]) == 0
        else:
            assert min(others, default=math.inf) > 1.5 * distance(place.box, marker)


def test_a_leader_leaves_a_cluster_without_crossing_a_marker_or_a_name():
    markers = [(25, 42), (33, 42), (28, 36), (41, 35), (41, 50), (41, 61), (52, 59)]
    places = labels.arrange(markers, [SIZE] * len(markers), PANEL)
    assert any(place.leader for place in places)
    for place in (place for place in places if place.leader):
        line = Path(place.leader)
        in_the_way = [(x - 2, y - 2, x + 2, y + 2) for x, y in markers if (x, y) != place.leader[0]]
        in_the_way += [other.box for other in places if other is not place]
        assert not any(line.intersects_bbox(Bbox.from_extents(*box), False) for box in in_the_way)


def test_markers_in_one_spot_each_get_a_leader():
    places = labels.arrange([(100, 100)] * 4, [SIZE] * 4, PANEL)
    assert len({place.leader[1] for place in places}) == 4
