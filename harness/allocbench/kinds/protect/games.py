"""The results of the use-after-free game, and S2malloc's model beside them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from allocbench import s2model
from allocbench.analyse import rates
from allocbench.analyse.report import Cell, Figure, Table
from allocbench.kinds.protect.matrix import size_name
from allocbench.plan import Sample
from allocbench.render.figures import bar_styles

if TYPE_CHECKING:
    import matplotlib.axes
    import matplotlib.figure

# Each side's key in a sample, its name in the model, and its heading.
_SIDES = (("stops", "detection", "Detected"), ("wins", "success", "Attacker succeeded"))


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
        return Cell(text, tone=rates.tone(stopped.value, 1 - won.value))

    found = {(name_of(s), s["size"], s["allocator"]): s for s in samples}
    body = [
        [Cell(name), Cell(size_name(size)), *(cell(found.get((name, size, a))) for a in labels)]
        for name, size in dict.fromkeys(key[:2] for key in found)
    ]
    title = f"Use-after-free game, after {rounds} rounds: detected / attacker succeeded"
    return Table(title, ["strategy", "size", *labels], body, key_columns=2)


def _plot(axes: matplotlib.axes.Axes, found: list[rates.Rate], **style: Any) -> None:
    rounds = range(1, len(found) + 1)
    (line,) = axes.plot(rounds, [100 * rate.value for rate in found], linewidth=1.2, **style)
    low, high = [100 * rate.low for rate in found], [100 * rate.high for rate in found]
    axes.fill_between(rounds, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
    axes.set(xscale="log", ylim=(-3, 103))
    axes.xaxis.set_major_formatter("{x:g}")  # the default is mathematical markup, which is off
    axes.minorticks_off()


def figures(samples: list[Sample], labels: list[str], rounds: int) -> list[Figure]:
    names = list(dict.fromkeys(map(name_of, samples)))
    sizes = sorted({sample["size"] for sample in samples})
    styles = bar_styles(labels)

    def draw(key: str, heading: str, figure: matplotlib.figure.Figure) -> None:
        panels = figure.subplots(len(names), len(sizes), sharex=True, sharey=True, squeeze=False)
        for sample in samples:
            axes = panels[names.index(name_of(sample)), sizes.index(sample["size"])]
            label = sample["allocator"]
            _plot(axes, curve(sample, key, rounds), color=styles[label]["facecolor"], label=label)
        for axes, name in zip(panels[:, 0], names, strict=True):
            axes.set_ylabel(name.removeprefix("game_"))
        for axes, size in zip(panels[0], sizes, strict=True):
            axes.set_title(size_name(size))
        figure.supxlabel("Rounds")
        figure.supylabel(f"{heading} (%)")
        handles = panels[0, 0].get_legend_handles_labels()
        figure.legend(*handles, loc="outside upper center", ncols=min(len(labels), 2 * len(sizes)))

    size = (1.6 + 2.1 * len(sizes), 1.4 + 1.25 * len(names))
    return [
        Figure(f"game-{side}", size, functools.partial(draw, key, heading))
        for key, side, heading in _SIDES
    ]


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


def model_figure(comparisons: list[Comparison]) -> Figure:
    def draw(figure: matplotlib.figure.Figure) -> None:
        panels = figure.subplots(2, len(comparisons), sharex=True, sharey=True, squeeze=False)
        for column, each in enumerate(comparisons):
            for axes, (key, side, _) in zip(panels[:, column], _SIDES, strict=True):
                _plot(axes, curve(each.sample, key, each.rounds), label="measured (95%)")
                for (name, model), dashes in zip(each.models.items(), ("--", ":"), strict=True):
                    values = [100 * value for value in getattr(model, side)]
                    axes.plot(range(1, each.rounds + 1), values, dashes, color="black", label=name)
            panels[0, column].set_title(name_of(each.sample).removeprefix("game_"))
        for axes, (_, _, heading) in zip(panels[:, 0], _SIDES, strict=True):
            axes.set_ylabel(f"{heading} (%)")
        figure.supxlabel("Rounds")
        handles = panels[0, 0].get_legend_handles_labels()
        figure.legend(*handles, loc="outside upper center", ncols=3)

    return Figure("game-model", (max(5.5, 1 + 1.8 * len(comparisons)), 4.2), draw)
