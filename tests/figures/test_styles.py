"""An allocator's look."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pytest

from allocbench.allocators import catalogue, peers
from allocbench.render.styles import NAMED, distinct, style

# What linear RGB looks like without one kind of cone, by Machado, Oliveira and Fernandes's model.
SIGHTS = {
    "typical": np.eye(3),
    "protan": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deutan": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritan": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}
TO_XYZ = np.array([[0.434, 0.376, 0.190], [0.213, 0.715, 0.072], [0.018, 0.109, 0.873]])


def lab(colour, sight):
    rgb = (np.array(list(bytes.fromhex(colour[1:]))) / 255) ** 2.2
    xyz = TO_XYZ @ np.clip(np.array(sight) @ rgb, 0, 1)
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
    return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def test_every_allocator_known_by_name_has_a_look_of_its_own():
    shipped = {e.name for e in catalogue.entries().values() if e.origin != "example"}
    assert shipped | set(peers.known()) <= set(NAMED)
    assert len({each.marker for each in NAMED.values()}) == len(NAMED)
    assert len({(each.hatch, name == "glibc") for name, each in NAMED.items()}) == len(NAMED)


@pytest.mark.parametrize("sight", SIGHTS)
def test_their_colours_differ_for_colour_blind_readers(sight):
    seen = {name: lab(each.colour, SIGHTS[sight]) for name, each in NAMED.items()}
    for one, other in itertools.combinations(seen, 2):
        assert np.linalg.norm(seen[one] - seen[other]) > 12, (one, other)


@pytest.mark.parametrize("stem", ["s2malloc:nearby=", "guarder:a=3,b=", "mine:env.ARENAS="])
@pytest.mark.parametrize("values", [range(11), [0, *(2**n for n in range(10))]])
def test_the_steps_of_a_sweep_all_differ_in_hatch(stem, values):
    looks = [style(f"{stem}{value}") for value in values]
    assert len({each.hatch for each in looks}) == len(looks)
    assert not {each.colour for each in looks} & {each.colour for each in NAMED.values()}


def test_a_look_is_the_same_in_another_process():
    code = "from allocbench.render.styles import style; print(style('hardened_malloc'))"
    env = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=env, text=True)
    assert printed.strip() == str(style("hardened_malloc"))


def test_ordinary_labels_differ_in_every_trait_within_a_figure():
    labels = ["glibc", "rampart", "Rampart", "hardened", "light", "mine1", "mine78", "strict"]
    looks = distinct(labels)
    assert looks == distinct(reversed(labels))
    assert looks["glibc"] == NAMED["glibc"]
    for one, other in itertools.combinations(looks.values(), 2):
        assert one.hatch != other.hatch
        assert one.marker != other.marker
        assert np.linalg.norm(lab(one.colour, np.eye(3)) - lab(other.colour, np.eye(3))) > 12


@pytest.mark.parametrize("label", ["mine", "ours", "hm", "hardened", "light", "strict", "new"])
@pytest.mark.parametrize("name", NAMED)
def test_a_label_beside_a_known_allocator_has_another_pattern_and_no_shade_of_its_colour(
    label, name
):
    one, other = distinct([label, name]).values()
    assert set(one.hatch) != set(other.hatch)
    known, own = (complex(*lab(each.colour, np.eye(3))[1:]) for each in (one, other))
    assert abs(known) < 5 or abs(np.angle(own / known, deg=True)) > 20


def test_thirty_labels_stay_apart():
    looks = distinct([*NAMED, *(f"mine-{n}" for n in range(30 - len(NAMED)))])
    for one, other in itertools.combinations(looks.values(), 2):
        apart = np.linalg.norm(lab(one.colour, np.eye(3)) - lab(other.colour, np.eye(3)))
        assert apart > (20 if one.hatch == other.hatch else 6), (one, other)
