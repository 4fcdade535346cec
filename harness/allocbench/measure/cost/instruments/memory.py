"""Measures peak memory and the allocator's counters. Of several commands, the largest counts."""

from allocbench.execute.workbench import Result
from allocbench.measure.cost.instruments import Instrument


class Footprint(Instrument):
    footprint = True

    def read(self, results: list[Result], figures: dict[str, float]) -> None:
        sample, usages = self.sample, [result.usage for result in results]
        if all(usage.footprint_mib for usage in usages):
            largest = max(usages, key=lambda usage: usage.footprint_mib or 0)
            sample.metrics["memory"] = largest.footprint_mib or 0
            ceiling = max((usage.footprint_mib or 0) + usage.unseen_mib for usage in usages)
            sample.unseen_memory = round(ceiling - sample.metrics["memory"], 2) or 0
            if largest.lazy_free_mib:
                sample.metrics["lazy_free"] = largest.lazy_free_mib
        sample.watched_max_rss = max(usage.max_rss_mib for usage in usages)
        for result in results:
            offset = (result.usage.start_ns - usages[0].start_ns) / 1e9
            shifted = [(round(offset + seconds, 4), mib) for seconds, mib in result.usage.timeline]
            sample.timeline = [*sample.timeline, *shifted]
            counters = result.counters()
            for name, value in counters.totals.items():
                sample.metrics[f"counter.{name}"] = sample.metrics.get(f"counter.{name}", 0) + value
            for name, points in counters.series.items():
                series = sample.series.setdefault(name, [])
                series += [
                    (round(offset + seconds, 4), pid, value) for seconds, pid, value in points
                ]
