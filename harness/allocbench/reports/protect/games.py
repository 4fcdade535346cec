"""The tables and charts of the use-after-free game, and S2malloc's model beside them."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence

import pandas as pd

from allocbench.measure.protect.analysis import ProbeBatch, Side, curve, model_curves
from allocbench.model.trials import Outcome
from allocbench.render import lines
from allocbench.render.cells import ABSENT, percent, share_cell, size_name
from allocbench.render.figures import Gap, Published
from allocbench.render.report import Cell, Figure, Table
from allocbench.reports.common import protection_tone
from allocbench.stats import interval

_HEADINGS = {Side.DETECTION: "Detected", Side.SUCCESS: "Attacker succeeded"}
_ROUNDS = lines.Axis("Rounds", log_x=True, y="share")


def name_of(game: ProbeBatch) -> str:
    return f"{game.job.case}_{game.job.spec.spray}" if game.case.sprays else game.job.case


def curves_frame(games: Sequence[ProbeBatch], rounds: int) -> pd.DataFrame:
    rows = [
        (
            *(game.job.case, game.job.spec.size, game.job.spec.spray, game.allocator, number),
            *(figure for share in shares for figure in interval.columns(share)),
        )
        for game in games
        for number, shares in enumerate(
            zip(*(curve(game, s, rounds) for s in Side), strict=True), 1
        )
    ]
    figures = [f"{side}{end}" for side in Side for end in ("", "_low", "_high")]
    return pd.DataFrame(rows, columns=["strategy", "size", "spray", "allocator", "round", *figures])


def _by_game(games: Sequence[ProbeBatch]) -> dict[tuple[str, int], dict[str, ProbeBatch]]:
    """Arrange batches by strategy and size, and then by allocator."""
    found: dict[tuple[str, int], dict[str, ProbeBatch]] = defaultdict(dict)
    for game in games:
        found[name_of(game), game.job.spec.size or 0][game.allocator] = game
    return found


def table(games: Sequence[ProbeBatch], labels: list[str], rounds: int) -> Table:
    def cell(game: ProbeBatch | None) -> Cell:
        if game is None:
            return ABSENT
        stopped, won = game.stop_rate, game.share([Outcome.MISSED])
        if not stopped or not won:
            return share_cell(None)
        text = f"{percent(stopped.value)} / {percent(won.value):>4}"
        tone = protection_tone(stopped.value, 1 - won.value)
        return Cell(text, tone=tone, value=stopped.value, share=stopped.value)

    body = [
        [Cell(name), Cell(size_name(size)), *(cell(own.get(label)) for label in labels)]
        for (name, size), own in _by_game(games).items()
    ]
    title = f"Use-after-free game, after {rounds} rounds: detected / attacker succeeded"
    return Table(title, ["strategy", "size", *labels], body, key_columns=2)


def _panel(title: str, games: Iterable[ProbeBatch], side: Side, rounds: int) -> lines.Panel:
    panel = lines.Panel(title, f"{_HEADINGS[side]} (%)")
    for game in games:
        if shares := curve(game, side, rounds):
            panel.curves[game.allocator] = list(enumerate(shares, 1))
        else:
            panel.gaps[game.allocator] = Gap("invalid" if game.sample.ok else game.sample.status)
    return panel


def figure(
    games: Sequence[ProbeBatch],
    rounds: int,
    side: Side,
    width: float | None = None,
    published: Sequence[Published] = (),
) -> Figure:
    """Draw a panel for each strategy and size."""
    found = _by_game(games)
    panels, names = [], list(dict.fromkeys(name for name, _ in found))
    for name, size in sorted(found, key=lambda game: names.index(game[0])):
        short = name.removeprefix("game_")
        panel = _panel(f"{short}, {size_name(size)}", found[name, size].values(), side, rounds)
        panel.published = [p for p in published if p.panel in ("", name, short, panel.title)]
        panels.append(panel)
    title = f"Use-after-free game: {_HEADINGS[side].lower()}"
    caption = "The share of games decided that way by each round. Bands are 95% intervals."
    sizes = len({size for _, size in found})
    return lines.figure(f"game-{side}", panels, _ROUNDS, width, title, caption, sizes)


def model_table(games: Sequence[ProbeBatch], rounds: int) -> Table:
    body = []
    for game, side in itertools.product(games, Side):
        measured = next(reversed(curve(game, side, rounds)), None)
        modelled = [Cell(f"{model[side][-1]:.1%}") for model in model_curves(game, rounds).values()]
        names = [Cell(name_of(game)), Cell(_HEADINGS[side].lower())]
        body.append([*names, share_cell(measured), *modelled])
    columns = ["strategy", "outcome", "measured", *model_curves(games[0], rounds)]
    title = "S2malloc's model: 48-byte objects, 64-byte slots, 8-byte free-block canaries"
    return Table(title, columns, body, key_columns=2, text_columns=2)


def model_figure(games: Sequence[ProbeBatch], rounds: int, width: float | None = None) -> Figure:
    panels = []
    for side, game in itertools.product(Side, games):
        panel = _panel(name_of(game).removeprefix("game_"), [game], side, rounds)
        for name, model in model_curves(game, rounds).items():
            panel.models[name] = list(enumerate(model[side], 1))
        panels.append(panel)
    title = "S2malloc's game, measured and modelled"
    caption = "With the options that the paper's analysis assumes. Bands are 95% intervals."
    return lines.figure("game-model", panels, _ROUNDS, width, title, caption, len(games))
