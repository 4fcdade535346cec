"""Nothing watches the workload. Times add up over its commands, and max_rss is the largest."""

from allocbench.execute.workbench import Result
from allocbench.kinds.run.instruments import Base
from allocbench.plan import Sample


class Instrument(Base):
    patience = 1

    def read(self, results: list[Result], figures: dict[str, float]) -> Sample:
        usages = [result.usage for result in results]
        metrics = {
            "time": sum(usage.seconds for usage in usages),
            "cpu": sum(usage.user_seconds + usage.system_seconds for usage in usages),
            "max_rss": max(usage.max_rss_mib for usage in usages),
        }
        return {"metrics": metrics | figures}
