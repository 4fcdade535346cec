"""Reads figures, such as a score or a count of requests, from a benchmark's output."""

import math
import re
from contextlib import suppress

from allocbench.execute.launcher import tail
from allocbench.execute.workbench import Result
from allocbench.model.cost import SCORE, Metric
from allocbench.model.samples import Failed, Status

_SEARCHED_BYTES = 1 << 20
_REACH = 64  # a number is sought this far on each side of what a pattern captured
_GROUPING = "'_\u2009\u202f\u00a0"  # besides the comma
# A number in the widest sense: whatever a reader would take for one, even if it is malformed.
_LOOSE = r"(?:(?<![\w.)\]-])-)?(?:(?<![\w.])\.)?\d+(?:[.{separators}]\d+)*(?:[eE][-+]?\d+)?"
_WITH_COMMAS, _WITHOUT_COMMAS = (
    re.compile(_LOOSE.format(separators=s + _GROUPING)) for s in (",", "")
)
_THOUSANDS = re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[,{_GROUPING}]\d{{3}})+(?:\.\d*)?")


def text_of(results: list[Result]) -> str:
    """Return the last MiB of each of the commands' streams, which is where patterns look."""
    text = "\n".join(tail(path, _SEARCHED_BYTES) for r in results for path in (r.stderr, r.stdout))
    return text.replace("\r", "\n")


def _whole_number(match: re.Match[str], group: int) -> str:
    """Return what a group captured, together with the rest of any number that it cut through.

    A pattern that itself has a comma has said where commas belong, so they do not join numbers.
    """
    text, (start, end) = match.string, match.span(group)
    knows_commas = "," in re.sub(r"\{\d*,\d*\}", "", match.re.pattern)
    numbers = _WITHOUT_COMMAS if knows_commas else _WITH_COMMAS
    for number in numbers.finditer(text, max(start - _REACH, 0), end + _REACH):
        if number.start() < end and start < number.end():
            start, end = min(start, number.start()), max(end, number.end())
    return text[max(start, 0) : max(end, 0)].strip()


def _read(match: re.Match[str], group: int, what: str) -> float:
    figure = _whole_number(match, group)
    plain = re.sub(f"[,{_GROUPING}]", "", figure) if _THOUSANDS.fullmatch(figure) else figure
    with suppress(ValueError):
        if math.isfinite(value := float(plain)):
            return value
    # A decimal comma is never read, because the next sample's 1,250 would be taken for thousands.
    advice = (
        "; if that is a decimal comma, set LC_ALL=C in `env`, and if it separates two figures, "
        "put it in the pattern"
    )
    raise Failed(Status.NO_SCORE, f"'{figure[:40]}' cannot be {what}{advice * (',' in figure)}")


def total(pattern: str, text: str) -> float:
    """Add up the pattern's groups over all its matches. Without a group, count the matches."""
    matches = list(re.finditer(pattern, text, re.MULTILINE)) if pattern else []
    if not matches or not matches[0].re.groups:
        return len(matches)
    groups = range(1, matches[0].re.groups + 1)
    return sum(_read(m, n, f"a count for '{pattern}'") for m in matches for n in groups if m[n])


def figures(metrics: dict[str, Metric], results: list[Result]) -> dict[str, float]:
    """Read each metric from its pattern's last match: from the first group, if there is one."""
    wanted = {name: metric for name, metric in metrics.items() if metric.pattern}
    text, found = text_of(results) if wanted else "", {}
    for name, metric in wanted.items():
        matches = list(re.finditer(metric.pattern, text, re.MULTILINE))
        if not matches:
            raise Failed(Status.NO_SCORE, f"nothing in the output matches '{metric.pattern}'")
        found[name] = _read(matches[-1], min(matches[-1].re.groups, 1), f"the {name}")
        if name == SCORE and found[name] <= 0:
            raise Failed(Status.NO_SCORE, f"'{found[name]:g}' cannot be the {name}")
    return found
