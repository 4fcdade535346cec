"""S2malloc's section 5: figure 3, and tables 2 and 3."""

from collections.abc import Iterator

from matplotlib.axes import Axes

from allocbench.measure.protect.analysis import ProbeBatch, Side, curve
from allocbench.measure.protect.plan import MODEL_OPTIONS
from allocbench.model.allocators import BASELINE
from allocbench.model.protect import Part
from allocbench.papers import drawing, published, workloads
from allocbench.papers.cells import case_kind, outcomes
from allocbench.papers.evidence import Evidence
from allocbench.papers.model import PROTECT, REPLAY, Experiment, Piece, Workload, as_published
from allocbench.render.cells import ABSENT, share_cell
from allocbench.render.report import Cell
from allocbench.reports import figures
from allocbench.stats.interval import Interval

_PRINTED = published.read("s2malloc")
_OURS = as_published("s2malloc")
_PAIR = (_OURS, "guarder-paper=guarder:preset=s2malloc_paper")
# From 48 bytes on, each leaves a quarter of its slot for the offset. With half kept for it,
# the last needs the largest slot there is.
_SIZES = {16: "16", 48: "48", 768: "768", 6144: "6K", 24576: "24K"}
_HEADLINE_SIZE, _MRUBY_SIZE = 48, 16
_ROUNDS = (1, 5, 10, 50, 100, 500)
_SIDES = {Side.DETECTION: "protection", Side.SUCCESS: "attack"}

# As the analysis assumes: a short canary in every free slot, and no alarm from the heap canary.
_ASSUMED = "s2malloc-assumed"
_SETTINGS = {
    _ASSUMED: "",
    "s2malloc-nearby0": ",nearby=0",
    "s2malloc-nearby4": ",nearby=4",
    "s2malloc-canary4": ",free_canary_bytes=4",
    "s2malloc-canary12": ",free_canary_bytes=12",
    "s2malloc-offset50": ",reserve_percent=50",
    "s2malloc-on-free": ",check_on_free=1",
}
_VARIANTS = [f"{a}=s2malloc:preset=paper,{MODEL_OPTIONS}{more}" for a, more in _SETTINGS.items()]
_SIZE_FLAG = ("--sizes", ",".join(map(str, _SIZES)))
_TRIALS = (10, 50, 100, 200, 1000)

GAMES = Experiment(
    (
        Workload(
            "games",
            "the use-after-free game",
            workloads.trials(1.2, 0.02, *_TRIALS),
            benchmarks=("game_s1", "game_s2"),
            flags=_SIZE_FLAG,
        ),
    ),
    (_OURS, *_VARIANTS),
    PROTECT,
)
SPRAYS = Experiment(
    (
        Workload(
            "sprays",
            "the game with sprays",
            workloads.trials(9, 0.08, *_TRIALS),
            benchmarks=("game_s1_spray", "game_s2_spray"),
            flags=(*_SIZE_FLAG, "--sprays", "4,16,64"),
        ),
    ),
    (_VARIANTS[0],),
    PROTECT,
)
CVES = Experiment((workloads.CVES,), _PAIR, REPLAY)


def _curve(axes: Axes, name: str, index: int, games: list[ProbeBatch], side: Side) -> None:
    points = {
        game.job.spec.size or 0: Interval(*(100 * x for x in (end.value, *(end.bounds or ()))))
        for game in games
        for end in curve(game, side, _ROUNDS[-1])[-1:]
    }
    # So many shades of one allocator's colour, or so many bands, could not be told apart.
    style = figures.style(f"setting {index}" if index else "s2malloc")
    drawing.curve(axes, name, points, style, band=index == 0)


def _panels(
    lines: dict[tuple[str, str], list[ProbeBatch]], letters: str, headline: bool
) -> Iterator[Piece]:
    """`lines` holds the games of each strategy and name."""
    printed = _PRINTED["headline"]
    panels = [(strategy, side) for strategy in ("S1", "S2") for side in _SIDES]
    with figures.canvas("page", 2.5) as figure:
        row = figure.subplots(1, len(panels), sharey=True)
        for axes, letter, (strategy, side) in zip(row, letters, panels, strict=True):
            own = {name: games for (played, name), games in lines.items() if played == strategy}
            for index, (name, games) in enumerate(own.items()):
                _curve(axes, name, index, games, side)
            drawing.mark_failures(
                axes, (n for n, each in own.items() if any(not game.sample.ok for game in each))
            )
            if headline and side is Side.DETECTION:
                rate = 100 * printed.number(strategy, "protection rate")
                axes.plot([_HEADLINE_SIZE], [rate], label=printed.source, **drawing.PAPER_MARK)
            drawing.log_ticks(axes, _SIZES)
            axes.set(title=f"({letter}) {strategy}, {_SIDES[side]}", ylim=(-3, 103))
        row[0].set_ylabel(f"Games after {_ROUNDS[-1]} rounds (%)")
        figure.supxlabel("Object size (bytes)")
        drawing.legend(figure, 4)
    yield figure


def _games(evidence: Evidence, experiment: Experiment) -> list[ProbeBatch]:
    return evidence.need(experiment).protection.batches[Part.GAME]


def by_size(evidence: Evidence) -> Iterator[Piece]:
    lines: dict[tuple[str, str], list[ProbeBatch]] = {}
    for game in _games(evidence, GAMES):
        if game.allocator in _SETTINGS:
            lines.setdefault((game.case.model, game.allocator), []).append(game)
    yield from _panels(lines, "abcd", headline=True)
    rows = [
        [Cell(strategy), share_cell(game.stop_rate)]
        for strategy in ("S1", "S2")
        for game in lines.get((strategy, _ASSUMED), ())
        if game.job.spec.size == _HEADLINE_SIZE
    ]
    yield _PRINTED["headline"].beside("Protection of a 64-byte slot after 500 rounds", rows)
    lines = {}
    for game in _games(evidence, SPRAYS):
        if game.allocator == _ASSUMED:
            lines.setdefault((game.case.model, f"spray of {game.job.spec.spray}"), []).append(game)
    yield from _panels(lines, "efgh", headline=False)
    yield (
        "The paper plots its formulas, and these are games against the allocator, with Wilson's "
        f"95% interval around the first line. "
        f"{_ASSUMED} has the settings that the analysis assumes, and each other "
        "line changes one. The formulas redraw the canary's place in every round, which the design "
        "does not, so S1 is detected less often than they say."
    )


def by_round(evidence: Evidence) -> Iterator[Piece]:
    labels = (evidence.need(GAMES).label(_OURS), _ASSUMED)
    played = {
        (game.case.model, game.allocator): game
        for game in _games(evidence, GAMES)
        if game.job.spec.size == _MRUBY_SIZE and game.allocator in labels
    }
    rows = []
    for (strategy, label), game in played.items():
        for side, name in _SIDES.items():
            found = curve(game, side, _ROUNDS[-1])
            cells = (share_cell(found[number - 1] if found else None) for number in _ROUNDS)
            rows.append([Cell(strategy), Cell(name, label), *cells])
    yield _PRINTED["rounds"].beside("Games decided by each round, on 16-byte objects", rows)
    yield (
        "The paper computes these for a 4-byte field, and the game has one of 8. The design "
        f"checks a small free slot whole; {_ASSUMED} checks 8 bytes, as analysed."
    )


def exploits(evidence: Evidence) -> Iterator[Piece]:
    printed, data = _PRINTED["exploits"], evidence.need(CVES)
    labels = (*map(data.label, _PAIR), BASELINE)
    table = printed.beside("Known use-after-free bugs", [])
    table.columns += labels[1:]
    rows = []
    for row in table.rows:
        rows.append([*row, ABSENT, ABSENT])
        for found in data.replay.batches:
            case, variant = found.job.case, found.job.spec.variant
            if (case, found.allocator) == (row[0].text, BASELINE):
                kind = case_kind(found).text
                cells = (outcomes(data.replayed(case, label, variant)) for label in labels)
                rows.append(
                    [row[0], Cell(published.MEASURED, kind), Cell(variant or "once"), *cells]
                )
    table.rows = rows
    yield table
    yield (
        "The paper's verdicts are those of its text. A model is a small program of ours with the "
        "bug's sizes and order of calls. Repeated is 500 attempts with one victim each, and spray "
        "one attempt with 256."
    )
