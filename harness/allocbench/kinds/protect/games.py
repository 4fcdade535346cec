"""The results of the use-after-free game, and S2malloc's model beside them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from allocbench import s2model
from allocbench.analyse import rates
from allocbench.kinds.protect.matrix import size_name
from allocbench.plan import Sample
from allocbench.render import lines
from allocbench.render.figures import Gap, Point, Published
from allocbench.render.report import Cell, Figure, Table

# Each side's key in a sample, its name in the model, and its heading.
_SIDES = (("stops", "detection", "Detected"), ("wins", "success", "Attacker succeeded"))
OUTCOMES = tuple(side for _, side, _ in _SIDES)
_ROUNDS = lines.Axis("Rounds", log_x=True, y="share")


def name_of(sample: Sample) -> str:
    return f"{sample['case']}_{sample['spray']}" if sample["sprays"] else str(sample["case"])


@functools.cache
def _wilson(count: int, valid: int) -> rates.Rate:
    return rates.wilson(count, valid)


def curve(sample: Sample, key: str, rounds: int) -> list[rates.Rate]:
    """The share of valid games decided that way by the end of each round, if any is valid."""
    valid = sample["metrics"]["trials"] - sample["metrics"]["invalid"]
    ends = dict(sample.get(key, ()))
    counts = itertools.accumulate(ends.get(number, 0) for number in range(1, rounds + 1))
    return [_wilson(count, valid) for count in counts] if valid else []


def rows(samples: list[Sample], rounds: int) -> Iterator[dict[str, Any]]:
    for sample in samples:
        keys = {key: sample[key] for key in ("size", "spray", "allocator")}
        both = zip(curve(sample, "stops", rounds), curve(sample, "wins", rounds), strict=True)
        for number, found in enumerate(both, 1):
            row = {"strategy": sample["case"], **keys, "round": number}
            for (_, side, _), rate in zip(_SIDES, found, strict=True):
                row |= {side: rate.value, f"{side}_low": rate.low, f"{side}_high": rate.high}
            yield row


def table(samples: list[Sample], labels: list[str], rounds: int) -> Table:
    def cell(sample: Sample | None) -> Cell:
        if sample is None:
            return Cell("–", tone="muted")
        counts = sample["metrics"]
        stopped, won = rates.stop_rate(counts), rates.share_of(counts, "missed")
        if not stopped or not won:
            return rates.cell(None)
        text = f"{rates.percent(stopped.value)} / {rates.percent(won.value):>4}"
        tone = rates.tone(stopped.value, 1 - won.value)
        return Cell(text, tone=tone, value=stopped.value, share=stopped.value)

    found = {(name_of(s), s["size"], s["allocator"]): s for s in samples}
    body = [
        [Cell(name), Cell(size_name(size)), *(cell(found.get((name, size, a))) for a in labels)]
        for name, size in dict.fromkeys(key[:2] for key in found)
    ]
    title = f"Use-after-free game, after {rounds} rounds: detected / attacker succeeded"
    return Table(title, ["strategy", "size", *labels], body, key_columns=2)


def _panel(title: str, heading: str, samples: list[Sample], key: str, rounds: int) -> lines.Panel:
    panel = lines.Panel(title, f"{heading} (%)")
    for sample in samples:
        if found := curve(sample, key, rounds):
            points = [(n, Point(r.value, r.low, r.high)) for n, r in enumerate(found, 1)]
            panel.curves[sample["allocator"]] = points
        else:
            status = sample["status"]
            panel.gaps[sample["allocator"]] = Gap("invalid" if status == "ok" else status)
    return panel


def figure(
    samples: list[Sample],
    rounds: int,
    outcome: str,
    width: float | None = None,
    published: Sequence[Published] = (),
) -> Figure:
    """A panel for each strategy and size."""
    key, _, heading = next(side for side in _SIDES if side[1] == outcome)
    games: dict[tuple[str, int], list[Sample]] = {}
    for sample in samples:
        games.setdefault((name_of(sample), sample["size"]), []).append(sample)
    panels, names = [], list(dict.fromkeys(name for name, _ in games))
    for (name, size), own in sorted(games.items(), key=lambda game: names.index(game[0][0])):
        short = name.removeprefix("game_")
        panel = _panel(f"{short}, {size_name(size)}", heading, own, key, rounds)
        panel.published = [p for p in published if p.panel in ("", name, short, panel.title)]
        panels.append(panel)
    title = f"Use-after-free game: {heading.lower()}"
    caption = "The share of games decided that way by each round. Bands are 95% intervals."
    sizes = len({size for _, size in games})
    return lines.figure(f"game-{outcome}", panels, _ROUNDS, width, title, caption, sizes)


@dataclass
class Comparison:
    """One strategy on s2malloc as the model assumes it, beside both forms of the model."""

    sample: Sample
    rounds: int

    def __post_init__(self) -> None:
        given = s2model.Parameters(spray=self.sample["spray"])
        self.models = {
            "published formulas": s2model.published(self.sample["model"], given, self.rounds),
            "simulated design": s2model.simulated(self.sample["model"], given, self.rounds),
        }


def model_table(comparisons: list[Comparison]) -> Table:
    body = []
    for each in comparisons:
        for key, side, heading in _SIDES:
            measured = next(reversed(curve(each.sample, key, each.rounds)), None)
            modelled = [Cell(f"{getattr(model, side)[-1]:.1%}") for model in each.models.values()]
            names = [Cell(name_of(each.sample)), Cell(heading.lower())]
            body.append([*names, rates.cell(measured), *modelled])
    columns = ["strategy", "outcome", "measured", *comparisons[0].models]
    title = "S2malloc's model: 48-byte objects, 64-byte slots, 8-byte free-block canaries"
    return Table(title, columns, body, key_columns=2, text_columns=2)


def model_figure(comparisons: list[Comparison], width: float | None = None) -> Figure:
    panels = []
    for key, side, heading in _SIDES:
        for each in comparisons:
            name = name_of(each.sample).removeprefix("game_")
            panel = _panel(name, heading, [each.sample], key, each.rounds)
            for model, curves in each.models.items():
                panel.models[model] = list(enumerate(getattr(curves, side), 1))
            panels.append(panel)
    title = "S2malloc's game, measured and modelled"
    caption = "With the options that the paper's analysis assumes. Bands are 95% intervals."
    return lines.figure("game-model", panels, _ROUNDS, width, title, caption, len(comparisons))
