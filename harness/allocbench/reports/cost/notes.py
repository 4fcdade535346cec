"""What a reader must know before trusting a run's tables."""

import math
from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from allocbench.measure.cost.analysis import START_UP_BELOW, CostAnalysis, baseline_outputs
from allocbench.model.allocators import BASELINE
from allocbench.model.cost import CONTROL, METRICS, CostSample, Pass
from allocbench.model.samples import Status
from allocbench.render.cells import DOUBT_MARK, NOISE_MARK
from allocbench.reports.common import busy, explanation
from allocbench.reports.cost import doubts, tables, timing

_DISTURBED_FACTOR, _DISTURBED_MIB = 1.2, 2
_SATURATED_PERCENT = 90
_NOISY = 1.2
_METHODS = {
    "traced": "traced at every large release",
    "polled": "polled, so a spike of under a few milliseconds can be missed, and so can a "
    "short-lived child that the allocator does not serve",
}


def _failures(analysis: CostAnalysis, names: dict[str, str]) -> Iterator[str]:
    alike: dict[tuple[str, str], list[CostSample]] = defaultdict(list)
    for label in analysis.labels:
        for key in names:
            if failed := analysis.failures.get((key, label)):
                alike[label, failed[0].status].append(failed[0])
    for (label, status), samples in alike.items():
        first = samples[0]
        cases = ", ".join(names[sample.case] for sample in samples)
        differ = len({sample.detail for sample in samples}) > 1
        which = f". On {names[first.case]}" if differ else ""
        yield f"{label} failed on {cases} ({status}){which}: {explanation(analysis.run, first)}"
    broken = [key for key in names if (key, BASELINE) in analysis.failures]
    if broken and len(analysis.labels) > 1:
        yield (
            f"No ratios for {', '.join(names[key] for key in broken)}: {BASELINE} itself failed, "
            "so the allocators are not to blame."
        )
    for key in broken:
        failed = analysis.failures[key, BASELINE]
        watched = all(analysis.spec(sample).pass_ is Pass.MEMORY for sample in failed)
        if watched and all(sample.status in (Status.EXIT, Status.SIGNAL) for sample in failed):
            yield (
                f"{names[key]} failed only while its memory was watched. If it uses ptrace itself, "
                "set ALLOCBENCH_MEMORY_METHOD=polled."
            )


def _caveats(analysis: CostAnalysis, names: dict[str, str]) -> Iterator[str]:
    dropped = {key for mean in analysis.means if mean.cases for key in mean.dropped}
    if dropped:
        listed = ", ".join(names[key] for key in names if key in dropped)
        yield f"Dropped from the geometric means, as not every allocator finished: {listed}."
    digests = baseline_outputs(analysis.run)
    if varying := [names[key] for key in names if len(digests.get(key, ())) > 1]:
        yield f"Output not compared, as it varies under {BASELINE} too: {', '.join(varying)}."
    said: dict[str, dict[str, None]] = defaultdict(dict)
    leaky = set()
    for sample in analysis.samples:
        said[sample.allocator].update(dict.fromkeys(sample.notes))
        if sample.left_processes:
            leaky.add(names[sample.case])
    for label, messages in said.items():
        yield from (f"{label} noted: {message}" for message in list(messages)[:3])
    reasons = (sample.unavailable for sample in analysis.samples if sample.unavailable)
    yield from (f"Unavailable: {reason}." for reason in dict.fromkeys(reasons))
    if leaky:
        yield f"Left processes running, which were counted and killed: {', '.join(sorted(leaky))}."
    if exempt := sorted({name for case in analysis.cases.values() for name in case.exempt}):
        yield f"Counted, though the allocator may not serve them: {', '.join(exempt)}."


def _marked(analysis: CostAnalysis, names: dict[str, str]) -> Iterator[str]:
    for key, name in names.items():
        yield from (f"{DOUBT_MARK} {name} {doubt.text}" for doubt in doubts.of_case(analysis, key))


def _noise(analysis: CostAnalysis, names: dict[str, str]) -> Iterator[str]:
    host = analysis.run.provenance.host
    yield from busy(host)
    if (placement := analysis.run.provenance.placement) and placement.executor == "slurm":
        if placement.share_nodes:
            yield f"The nodes were shared with other jobs. CPUs for each task: {host.cpus}."
        if (most := max(case.threads for case in analysis.cases.values())) > host.cpus:
            yield f"{most} threads share {host.cpus} CPUs on the nodes."
    ratios = {
        key: [analysis.shown(key, label, "time").ratio for label in analysis.others]
        for key in names
    }
    spreads = {
        key: [ratio.high / ratio.value for ratio in own if ratio and ratio.high]
        for key, own in ratios.items()
    }
    if noisy := [names[key] for key, own in spreads.items() if own and median(own) > _NOISY]:
        yield (
            f"Noisy, with intervals on time or score typically over ±{_NOISY - 1:.0%}: "
            f"{', '.join(noisy)}. Use a quieter machine, or more blocks with --repeat."
        )


def _disturbed(analysis: CostAnalysis, names: dict[str, str]) -> Iterator[str]:
    """Both passes have a max_rss, which shows whether being watched changed a workload."""
    watched, timed = defaultdict(list), defaultdict(list)
    for sample in analysis.samples:
        cell = (sample.case, sample.allocator)
        if sample.watched_max_rss is not None:
            watched[cell].append(sample.watched_max_rss)
        elif "max_rss" in sample.metrics:
            timed[cell].append(sample.metrics["max_rss"])
    apart = []
    for key, label in watched:
        if (key, label) in timed:
            lower, upper = sorted((watched[key, label], timed[key, label]), key=min)
            if min(upper) > max(lower) * _DISTURBED_FACTOR + _DISTURBED_MIB:
                apart.append(f"{names[key]} under {label}")
    if apart:
        yield (
            f"Doubt the memory of {', '.join(sorted(apart))}: max_rss differs between the watched "
            "and the timed runs."
        )


def _servers(analysis: CostAnalysis, names: dict[str, str]) -> Iterator[str]:
    def busiest(key: str, side: str) -> float:
        return max(analysis.estimates[key, label, side].value or 0 for label in analysis.labels)

    keys = [key for key in names if "client_busy" in analysis.cases[key].metrics]
    client_bound = [key for key in keys if busiest(key, "client_busy") >= _SATURATED_PERCENT]
    idle = [key for key in keys if 0 < busiest(key, "server_busy") < _SATURATED_PERCENT]
    advice = "Its score can hide an allocator's cost; compare cpu_per_request."
    for key in client_bound:
        role = "the bottleneck, not the server," if key in idle else "as busy as the server"
        yield f"The client was {role} on {names[key]}. {advice}"
    if unsaturated := [names[key] for key in idle if key not in client_bound]:
        yield f"The server was not kept busy on {', '.join(unsaturated)}. {advice}"


def _precision(analysis: CostAnalysis, names: dict[str, str]) -> Iterator[str]:
    wanted, reached = analysis.run.plan.settings.precision, analysis.widest_margin()
    against_glibc = analysis.baseline == BASELINE
    if against_glibc and wanted and reached and wanted < reached < math.inf:
        yield f"Not within ±{wanted * 100:g}%: an interval on time or score is ±{reached:.1%}."
    if analysis.run.plan.settings.control and CONTROL in analysis.others and against_glibc:
        ratios = [analysis.shown(key, CONTROL, "time").ratio for key in names]
        if gaps := [abs(math.log(ratio.value)) for ratio in ratios if ratio]:
            yield (
                f"{CONTROL} is {BASELINE} again, so its ratios are pure noise: up to "
                f"{math.expm1(max(gaps)):.1%} in time or score."
            )


def _legend(analysis: CostAnalysis) -> Iterator[str]:
    if analysis.run.emulated:
        withheld = "" if analysis.has_ratios else ", so no ratios are given"
        yield f"Emulated: these figures are mostly the emulator's{withheld}."
    elif len(analysis.labels) > 1:
        yield f"Above 1× is worse. {NOISE_MARK} marks a difference inside the noise."
    small = [
        f"{limit} {METRICS[metric].unit}"
        for metric, limit in START_UP_BELOW.items()
        if any(analysis.is_start_up(key, metric) for key in analysis.cases)
    ]
    if small:
        yield f"{tables.START_UP_MARK} is under {' or '.join(small)}, so mostly start-up cost."
    method = analysis.run.provenance.memory_method
    yield f"Memory is PSS plus page tables over all processes, {_METHODS.get(method, method)}."


def warnings(analysis: CostAnalysis) -> list[str]:
    """Return the notes that give a reason to doubt the figures."""
    names = tables.row_names(analysis)
    return [
        *_marked(analysis, names),
        *_noise(analysis, names),
        *_disturbed(analysis, names),
        *_servers(analysis, names),
        *_precision(analysis, names),
    ]


def notes(analysis: CostAnalysis, warned: list[str]) -> list[str]:
    names = tables.row_names(analysis)
    trouble = [*_failures(analysis, names), *_caveats(analysis, names)]
    return [*trouble, *warned, *timing.notes(analysis, names), *_legend(analysis)]
