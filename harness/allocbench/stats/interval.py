"""The one form in which an estimate is passed around."""

from dataclasses import dataclass

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Interval:
    """An estimate and its confidence interval. A single measurement has no interval."""

    value: float
    low: float | None = None
    high: float | None = None

    @property
    def bounds(self) -> tuple[float, float] | None:
        return None if self.low is None or self.high is None else (self.low, self.high)

    def holds(self, value: float) -> bool:
        return self.bounds is not None and self.bounds[0] <= value <= self.bounds[1]

    def clearly_below(self, other: "Interval") -> bool:
        """Whether this interval lies wholly below the other one."""
        return self.high is not None and other.low is not None and self.high < other.low


def columns(interval: Interval | None) -> tuple[float | None, float | None, float | None]:
    """Return the value and the two bounds as three columns of a table of data."""
    return (interval.value, interval.low, interval.high) if interval else (None, None, None)
