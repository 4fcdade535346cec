"""Picks the compiler's and the linker's own words out of a build's output."""

import re

_MOST_LINES = 40
# Ninja's progress, a failed step with its command line, and the files that the linker traces.
_NOISE = re.compile(
    r"^(?:\[\d+/\d+\] .*|FAILED: .*\n.*|ninja: .*|(?!.*: )\S.*\.(?:[ao]|so[.\d]*)\)?)$\n?",
    re.MULTILINE,
)
_ERROR = re.compile(r"error:|undefined reference|multiple definition", re.IGNORECASE)
_CONTEXT = re.compile(r"in (?:member )?function|included from|inlined from", re.IGNORECASE)


def _lines(output: str) -> list[str]:
    return _NOISE.sub("", output).strip().splitlines()


def _from(lines: list[str], first: int) -> str:
    while first and _CONTEXT.search(lines[first - 1]):
        first -= 1
    left = len(lines) - first - _MOST_LINES
    return "\n".join(lines[first : first + _MOST_LINES] + [f"({left} more lines)"] * (left > 0))


def errors(output: str) -> str:
    """Return the first errors, or the last lines if nothing calls itself an error."""
    lines = _lines(output) or output.strip().splitlines()
    first = next((n for n, line in enumerate(lines) if _ERROR.search(line)), None)
    return "\n".join(lines[-_MOST_LINES:]) if first is None else _from(lines, first)


def warnings(output: str) -> str:
    """Return the first warnings about source code, or nothing."""
    lines = _lines(output)
    first = next((n for n, line in enumerate(lines) if re.search(r":\d+: warning:", line)), None)
    return "" if first is None else _from(lines, first)
