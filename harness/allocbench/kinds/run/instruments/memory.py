"""The footprint and the allocator's counters. Of several commands, the largest peak counts."""

from collections import Counter

from allocbench.execute.workbench import Result
from allocbench.kinds.run.instruments import Base
from allocbench.plan import Sample


class Instrument(Base):
    footprint = True

    def read(self, results: list[Result], figures: dict[str, float]) -> Sample:
        metrics: Counter[str] = Counter()
        series: dict[str, list[object]] = {}
        timeline = []
        for result in results:
            offset = (result.usage.start_ns - results[0].usage.start_ns) / 1e9
            timeline += [
                (round(offset + seconds, 4), mib) for seconds, mib in result.usage.timeline
            ]
            counters = result.counters()
            metrics.update({f"counter.{name}": value for name, value in counters.totals.items()})
            for name, points in counters.series.items():
                shifted = [(round(offset + seconds, 4), *rest) for seconds, *rest in points]
                series[name] = [*series.get(name, []), *shifted]
        peaks = {}
        if all(result.usage.footprint_mib for result in results):
            largest = max((result.usage for result in results), key=lambda u: u.footprint_mib or 0)
            peaks = {"memory": largest.footprint_mib}
            if largest.lazy_free_mib:
                peaks["lazy_free"] = largest.lazy_free_mib
        sample = {
            "metrics": peaks | dict(metrics),
            "timeline": timeline,
            "watched_max_rss": max(result.usage.max_rss_mib for result in results),
        }
        return sample | ({"series": series} if series else {})
