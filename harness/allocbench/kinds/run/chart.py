"""The bar chart of a run: time and memory overhead, with intervals."""

from __future__ import annotations

from typing import TYPE_CHECKING

from allocbench.analyse.report import Figure
from allocbench.kinds.run import tables
from allocbench.kinds.run.summary import Estimate, Summary
from allocbench.manifests.catalogue import BASELINE
from allocbench.render.figures import bar_styles
from allocbench.render.text import printable

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes

_PANELS = {"time": "Time", "memory": "Peak memory"}
_GROUP_WIDTH = 0.8
_WIDEST_INCHES = 40
_LOG_SCALE_ABOVE = 8


def _draw_panel(axes: Axes, summary: Summary, metric: str) -> None:
    labels = summary.labels[1:]
    groups: list[tuple[str, dict[str, Estimate]]] = [
        (name, {label: summary.shown(key, label, metric) for label in labels})
        for key, name in tables.row_names(summary).items()
    ]
    means = [mean for mean in summary.means if mean.metric == metric and mean.cases]
    if means:
        axes.axvspan(len(groups) - 0.5, len(groups) + len(means) - 0.5, color="0.94", zorder=0)
    groups += [(tables.mean_name(summary, mean), mean.estimates) for mean in means]

    width, heights = _GROUP_WIDTH / len(labels), [1.0]
    for position, (_, estimates) in enumerate(groups):
        for index, (label, style) in enumerate(bar_styles(labels).items()):
            x, estimate = position + (index + 0.5) * width - _GROUP_WIDTH / 2, estimates[label]
            if ratio := estimate.ratio:
                # Bars grow from the baseline, which keeps their lengths honest on either scale.
                axes.bar(x, ratio.value - 1, width, bottom=1, **style)
                heights.append(ratio.value)
                if ratio.low is not None and ratio.high is not None:
                    axes.vlines(x, ratio.low, ratio.high, color="0.15", linewidth=0.9)
            else:
                word = "no ratio" if estimate.status == "ok" else estimate.status
                axes.text(x, 1, f" {word}", rotation=90, ha="center", va="bottom", size=7)

    axes.axhline(1, color="0.15", linewidth=0.8)
    if max(heights) / min(heights) > _LOG_SCALE_ABOVE:
        axes.set_yscale("log", base=2)
    # One wild interval may run off the top rather than flatten every bar.
    bottom, top = axes.get_ylim()
    axes.set_ylim(
        max(min(bottom, 0.95), min(heights) / 1.5), min(max(top, 1.1), max(heights) * 1.5)
    )
    axes.yaxis.set_major_formatter("{x:g}×")
    axes.set_xlim(-0.5, len(groups) - 0.5)
    names = [printable(name) for name, _ in groups]
    axes.set_xticks(range(len(groups)), names, rotation=30, ha="right", rotation_mode="anchor")
    axes.set_ylabel(f"{_PANELS[metric]} against {BASELINE}")
    axes.grid(axis="y", color="0.88", linewidth=0.6)


def figures(summary: Summary, title: str) -> list[Figure]:
    labels = summary.labels[1:]
    if not labels or summary.run.emulated:
        return []

    def draw(canvas: matplotlib.figure.Figure) -> None:
        from matplotlib.patches import Patch

        for row, metric in enumerate(_PANELS, 1):
            _draw_panel(canvas.add_subplot(len(_PANELS), 1, row), summary, metric)
        patches = [Patch(**style) for style in bar_styles(labels).values()]
        names = [printable(label) for label in labels]
        canvas.legend(patches, names, loc="outside lower center", ncols=min(len(labels), 4))
        canvas.suptitle(f"{printable(title)}\nLower is better; lines are 95% intervals")

    inches = 1.5 + (len(summary.cases) + 1) * (0.2 + 0.16 * len(labels))
    return [Figure("overhead", (min(max(inches, 6), _WIDEST_INCHES), 6.5), draw)]
