"""What a reader must know before trusting a run's tables."""

import math
from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from allocbench.allocators.catalogue import BASELINE
from allocbench.kinds.run import judging, passes, stopping, tables
from allocbench.kinds.run.planning import CONTROL
from allocbench.kinds.run.summary import Summary
from allocbench.plan import Sample

_DISTURBED_FACTOR, _DISTURBED_MIB = 1.2, 2
_SATURATED_PERCENT = 90
_NOISY = 1.2
_METHODS = {
    "traced": "traced at every large release",
    "polled": "polled, so a spike of under a few milliseconds can be missed",
}


def _failures(summary: Summary, names: dict[str, str]) -> Iterator[str]:
    alike: dict[tuple[str, str], list[Sample]] = defaultdict(list)
    for label in summary.labels:
        for key in names:
            if failed := summary.failures.get((key, label)):
                alike[label, failed[0]["status"]].append(failed[0])
    for (label, status), samples in alike.items():
        first = samples[0]
        cases = ", ".join(names[sample["case"]] for sample in samples)
        differ = len({sample.get("detail") for sample in samples}) > 1
        which = f". On {names[first['case']]}" if differ else ""
        where = f" See {summary.run.folder / first['log']}" if "log" in first else ""
        detail = first.get("detail", "").rstrip(".")
        yield f"{label} failed on {cases} ({status}){which}: {detail}.{where}"
    broken = [key for key in names if (key, BASELINE) in summary.failures]
    if broken and len(summary.labels) > 1:
        yield (
            f"No ratios for {', '.join(names[key] for key in broken)}: {BASELINE} itself failed, "
            "so the allocators are not to blame."
        )
    for key in broken:
        failed = summary.failures[key, BASELINE]
        if all(s["pass"] == passes.MEMORY and s["status"] in ("exit", "signal") for s in failed):
            yield (
                f"{names[key]} failed only while its memory was watched. If it uses ptrace itself, "
                "set ALLOCBENCH_MEMORY_METHOD=polled."
            )


def _caveats(summary: Summary, names: dict[str, str]) -> Iterator[str]:
    dropped = {key for mean in summary.means if mean.cases for key in mean.dropped}
    if dropped:
        listed = ", ".join(names[key] for key in names if key in dropped)
        yield f"Dropped from the geometric means, as not every allocator finished: {listed}."
    digests = judging.baseline_outputs(summary.run)
    if varying := [names[key] for key in names if len(digests.get(key, ())) > 1]:
        yield f"Output not compared, as it varies under {BASELINE} too: {', '.join(varying)}."
    said: dict[str, dict[str, None]] = defaultdict(dict)
    leaky = set()
    for sample in summary.samples:
        said[sample["allocator"]].update(dict.fromkeys(sample.get("notes", ())))
        if sample.get("left_processes"):
            leaky.add(names[sample["case"]])
    for label, messages in said.items():
        yield from (f"{label} noted: {message}" for message in list(messages)[:3])
    reasons = (sample["unavailable"] for sample in summary.samples if "unavailable" in sample)
    yield from (f"Unavailable: {reason}." for reason in dict.fromkeys(reasons))
    if leaky:
        yield f"Left processes running, which were counted and killed: {', '.join(sorted(leaky))}."
    if exempt := sorted({name for case in summary.cases.values() for name in case.exempt}):
        yield f"Counted, though the allocator may not serve them: {', '.join(exempt)}."


def _noise(summary: Summary, names: dict[str, str]) -> Iterator[str]:
    host = summary.run.provenance["host"]
    if host.get("load", 0) > host["cpus"] / 2:
        yield f"The machine was busy at the start: load {host['load']} on {host['cpus']} CPUs."
    ratios = {
        key: [summary.shown(key, label, "time").ratio for label in summary.labels[1:]]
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


def _disturbed(summary: Summary, names: dict[str, str]) -> Iterator[str]:
    """Both passes have a max_rss, which shows whether being watched changed a workload."""
    watched, timed = defaultdict(list), defaultdict(list)
    for sample in summary.samples:
        cell = (sample["case"], sample["allocator"])
        if "watched_max_rss" in sample:
            watched[cell].append(sample["watched_max_rss"])
        elif "max_rss" in sample.get("metrics", ()):
            timed[cell].append(sample["metrics"]["max_rss"])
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


def _servers(summary: Summary, names: dict[str, str]) -> Iterator[str]:
    def busiest(key: str, side: str) -> float:
        return max(summary.estimates[key, label, side].value or 0 for label in summary.labels)

    keys = [key for key in names if "client_busy" in summary.cases[key].metrics]
    client_bound = [key for key in keys if busiest(key, "client_busy") >= _SATURATED_PERCENT]
    idle = [key for key in keys if 0 < busiest(key, "server_busy") < _SATURATED_PERCENT]
    advice = "Its score can hide an allocator's cost; compare cpu_per_request."
    for key in client_bound:
        role = "the bottleneck, not the server," if key in idle else "as busy as the server"
        yield f"The client was {role} on {names[key]}. {advice}"
    if unsaturated := [names[key] for key in idle if key not in client_bound]:
        yield f"The server was not kept busy on {', '.join(unsaturated)}. {advice}"


def _precision(summary: Summary, names: dict[str, str]) -> Iterator[str]:
    wanted, reached = summary.run.plan.settings.get("precision"), stopping.widest(summary)
    if wanted and reached and wanted < reached < math.inf:
        yield f"Not within ±{wanted * 100:g}%: an interval on time or score is ±{reached:.1%}."
    if summary.run.plan.settings.get("control"):
        ratios = [summary.shown(key, CONTROL, "time").ratio for key in names]
        if gaps := [abs(math.log(ratio.value)) for ratio in ratios if ratio]:
            yield (
                f"{CONTROL} is {BASELINE} again, so its ratios are pure noise: up to "
                f"{math.expm1(max(gaps)):.1%} in time or score."
            )


def _legend(summary: Summary) -> Iterator[str]:
    if summary.run.emulated:
        withheld = "" if summary.run.has_ratios else ", so no ratios are given"
        yield f"Emulated: these figures are mostly the emulator's{withheld}."
    elif len(summary.labels) > 1:
        yield f"Above 1× is worse. {tables.NOISE_MARK} marks a difference inside the noise."
    small = [
        f"{limit} {passes.METRICS[metric].unit}"
        for metric, limit in tables.START_UP_BELOW.items()
        if any(tables.is_start_up(summary, key, metric) for key in summary.cases)
    ]
    if small:
        yield f"{tables.START_UP_MARK} is under {' or '.join(small)}, so mostly start-up cost."
    method = summary.run.provenance["memory_method"]
    yield f"Memory is PSS plus page tables over all processes, {_METHODS.get(method, method)}."


def warnings(summary: Summary) -> list[str]:
    """Those of the notes that give a reason to doubt the figures."""
    names = tables.row_names(summary)
    return [
        *_noise(summary, names),
        *_disturbed(summary, names),
        *_servers(summary, names),
        *_precision(summary, names),
    ]


def notes(summary: Summary, doubts: list[str]) -> list[str]:
    names = tables.row_names(summary)
    trouble = [*_failures(summary, names), *_caveats(summary, names)]
    return [*trouble, *doubts, *_legend(summary)]
