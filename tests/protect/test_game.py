"""The use-after-free game, and S2malloc's model of it."""

import csv
import io
import itertools
import math

import pytest

from allocbench import s2model
from allocbench.s2model import Parameters


def test_formulas_give_the_papers_headline_rates():
    assert s2model.published("S1").detection[-1] == pytest.approx(0.686, abs=0.0005)
    assert s2model.published("S2").detection[-1] == pytest.approx(0.969, abs=0.0005)


@pytest.mark.parametrize(("slot", "field", "canary"), [(64, 8, 8), (32, 4, 2), (48, 8, 12)])
def test_overlap_formula_agrees_with_counting(slot, field, canary):
    places = list(itertools.product(range(slot - field + 1), range(slot - canary + 1)))
    touching = sum(-canary < start - write < field for write, start in places)
    given = Parameters(slot=slot, size=16, field=field, canary=canary)
    assert given.overlap == pytest.approx(touching / len(places))


def test_table_2_of_the_paper_does_not_follow_from_its_parameters():
    """It prints 64% and 95%, with a D of 0.16 that needs a 2-byte canary and not the stated 8."""
    stated, fitted = (Parameters(slot=32, size=16, field=4, canary=c) for c in (8, 2))
    assert (round(stated.overlap, 3), round(fitted.overlap, 2)) == (0.363, 0.16)
    assert s2model.published("S1", fitted).detection[-1] == pytest.approx(0.567, abs=0.003)
    assert s2model.published("S2", fitted).detection[-1] == pytest.approx(0.961, abs=0.003)


def test_simulation_tends_to_the_limit_of_its_markov_chain():
    """A canary that the first write misses stays where it is until its slot has been reused."""
    damage, hit = 166 / (12 * 57), 1 / 2  # over the 12 places of a field, and the 2 offsets
    limit = damage / (1 - (1 - damage) * (1 - hit))
    curves = s2model.simulated("S1", Parameters(candidates=32), rounds=1000, games=4000)
    assert curves.detection[-1] == pytest.approx(limit, abs=0.025)


@pytest.mark.parametrize("bad", [{"size": 80}, {"canary": 0}, {"nearby": 128}, {"spray": 0}])
def test_impossible_parameters_are_refused(bad):
    with pytest.raises(ValueError, match=r"must|needs"):
        Parameters(**bad)


@pytest.mark.full
def test_real_allocator_follows_the_simulated_design(protect, allocbench):
    games, trials = ["game_s1", "game_s2", "game_s1_spray", "game_s2_spray"], 400
    protect(["s2malloc"], games, f"--trials={trials}", "--sizes=64", "--sprays=8")
    text = allocbench("report", protect.folder, "--format=csv", "--data=curves").stdout
    curves = {
        (row["strategy"], row["allocator"], int(row["round"])): row
        for row in csv.DictReader(io.StringIO(text))
    }
    for game in games:
        given = Parameters(spray=8 if "spray" in game else 1)
        model = s2model.simulated(game[5:7].upper(), given, games=4000)
        for number, side in itertools.product((10, 100, 500), ("detection", "success")):
            measured = float(curves[game, "s2malloc:model", number][side])
            assert measured == pytest.approx(
                getattr(model, side)[number - 1], abs=1.6 / math.sqrt(trials)
            )
        assert curves[game, "glibc", 500]["success"] == "1.0"
    assert float(curves["game_s1", "s2malloc:model", 500]["detection_high"]) < 0.686
    assert float(curves["game_s1", "s2malloc", 500]["detection_low"]) > 0.95
    assert (protect.folder / "game-model.png").stat().st_size > 10_000


def test_adaptive_strategies_get_past_the_free_block_canary(protect):
    rows = protect(["s2malloc"], ["game_zeros", "game_wait"], "--sizes=64", "--trials=100")
    for row in (row for row in rows if row["allocator"] == "s2malloc"):
        assert int(row["missed"]) > 40
        assert int(row["detected"]) < 30
