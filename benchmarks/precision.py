"""Measures the harness itself: how precise its timing is, and whether taking turns bends it.

Each command leaves its result folders under WORK, and uses those that it finds there already.
Nothing else may run on the machine meanwhile.
"""

import math
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean

import click

from allocbench import store
from allocbench.measure.cost.analysis import CostAnalysis, margin
from allocbench.model.cost import CONTROL, Pass, Timing
from allocbench.stats.interval import Interval

_SCRIPT = Path(__file__).with_name("planted.py")
_ONLY_CONTROL = ("-a", "glibc", "--control")
# Enough serial blocks of the three long programs of `apps` would take too long.
_SHORT = (
    "churn trees strings large pipeline server false_sharing fragment python "
    "sqlite_write sqlite_read cxx perl lua pbzip2"
)


def _run(folder: Path, *flags: object) -> CostAnalysis:
    if not folder.exists():
        command = [sys.executable, "-m", "allocbench", "run", "--out", str(folder)]
        command += ["--memory-repeat", "1", *map(str, flags)]
        subprocess.run(command, check=True, capture_output=True)
    return CostAnalysis(store.read(folder))


def _ratio(analysis: CostAnalysis, key: str, label: str) -> Interval:
    ratio = analysis.shown(key, label, "time").ratio
    assert ratio
    return ratio


def _words(ratio: Interval) -> str:
    return f"{ratio.value:.3f} ({ratio.low:.3f} to {ratio.high:.3f})"


@click.group(help=__doc__, context_settings={"show_default": True})
@click.argument("work", type=click.Path(path_type=Path, file_okay=False))
@click.pass_context
def main(context: click.Context, work: Path) -> None:
    context.obj = work


@main.command(context_settings={"ignore_unknown_options": True})
@click.argument("name")
@click.argument("flags", nargs=-1)
@click.option(
    "--method",
    "methods",
    type=(str, int),
    multiple=True,
    default=[("serial", 5), ("auto", 3), ("auto", 5)],
    help="A value for --timing, and a number of blocks.",
)
@click.pass_obj
def control(work: Path, name: str, flags: tuple[str, ...], methods: list[tuple[str, int]]) -> None:
    """Show the control's intervals by each method. FLAGS are those of `run`, such as --suite."""
    for timing, blocks in methods:
        folder = work / f"control-{name}-{timing}-{blocks}"
        analysis = _run(folder, *_ONLY_CONTROL, "--timing", timing, "--repeat", blocks, *flags)
        timed = (sample for sample in analysis.run.samples if sample.pass_ is Pass.TIME)
        click.echo(f"{timing}, {blocks} blocks in {sum(s.elapsed or 0 for s in timed):.0f} s")
        ratios = {key: _ratio(analysis, key, CONTROL) for key in analysis.cases}
        means = (mean for mean in analysis.means if mean.metric == "time")
        ratios |= {f"{m.suite} mean": r for m in means if (r := m.estimates[CONTROL].ratio)}
        for key, ratio in ratios.items():
            click.echo(f"  {key:44} {_words(ratio)}  ±{margin(ratio):.1%}")


@main.command()
@click.option("--runs", default=10)
@click.option("--blocks", default=16)
@click.option("--percent", default=2.0, help="How much more work the slower twin does.")
@click.option("--timing", default="auto")
@click.pass_obj
def planted(work: Path, runs: int, blocks: int, percent: float, timing: str) -> None:
    """Count the runs that find a planted slowdown of a half-second Python script."""
    flags = ["-a", f"slow=glibc:env.EXTRA_PERCENT={percent}", "--timing", timing]
    flags += ["--repeat", str(blocks), "--", sys.executable, "-BS", str(_SCRIPT)]
    found = 0
    for number in range(runs):
        start = time.monotonic()
        analysis = _run(work / f"planted-{timing}-{percent}-{blocks}-{number}", *flags)
        (key,) = analysis.cases
        ratio, seconds = _ratio(analysis, key, "slow"), analysis.shown(key, "slow", "time").value
        found += ratio.low is not None and ratio.low > 1
        click.echo(f"{_words(ratio)} of {seconds:.2f} s, in {time.monotonic() - start:.0f} s")
    click.echo(f"Found in {found} of {runs} runs.")


@main.command()
@click.option("--allocator", default="rampart")
@click.option("--serial-blocks", default=80)
@click.option("--runs", default=4, help="Default runs in turns, to set against the serial one.")
@click.pass_obj
def bias(work: Path, allocator: str, serial_blocks: int, runs: int) -> None:
    """Set ratios from turns against a long serial run, on `quick` and the short `apps`."""
    flags = ["--suite", "quick", "--suite", "apps", "-a", f"it={allocator}"]
    flags += [f"--benchmark={name}" for name in _SHORT.split()]
    tried = [_run(work / f"bias-turns-{number}", *flags, "--control") for number in range(runs)]
    serial = _run(work / "bias-serial", *flags, "--timing", "serial", "--repeat", serial_blocks)
    for key in serial.cases:
        truth, ratios = _ratio(serial, key, "it"), [_ratio(each, key, "it") for each in tried]
        logs = [each.shown(key, "it", "time").logs for each in tried]
        correction = math.expm1(fmean(each.correction for each in logs if each))
        mean = math.exp(fmean(math.log(ratio.value) for ratio in ratios))
        agree = sum(r.holds(truth.value) or abs(r.value / truth.value - 1) <= 0.02 for r in ratios)
        alone = [each.shown(key, "glibc", "time").value or math.nan for each in (*tried, serial)]
        click.echo(
            f"{key:32} serial {_words(truth)}  {tried[0].timing(key)} {mean:.3f} "
            f"±{fmean(map(margin, ratios)):.1%}, corrected by {correction:+.1%}, "
            f"off by {mean / truth.value - 1:+.1%}; {agree} of {runs} agree; "
            f"glibc's time {fmean(alone[:-1]) / alone[-1] - 1:+.0%}"
        )


@main.command()
@click.pass_obj
def coverage(work: Path) -> None:
    """Count the control's intervals that hold 1, over every case under WORK that took turns."""
    analyses = (CostAnalysis(store.read(header.parent)) for header in work.glob("*/run.json"))
    held = [
        _ratio(analysis, key, CONTROL).holds(1)
        for analysis in analyses
        for key in analysis.cases
        if CONTROL in analysis.labels and analysis.timing(key) is Timing.TURNS
    ]
    click.echo(f"{sum(held)} of {len(held)} intervals hold 1.")


if __name__ == "__main__":
    main()
