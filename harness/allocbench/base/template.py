"""Placeholders in commands: `{name}` is replaced, `{{name}}` gives `{name}`, and all other braces,
such as a shell's `${HOME}` or awk's `{ print }`, are ordinary text."""

import re
from collections.abc import Mapping

_PLACEHOLDER = re.compile(r"(?<!\$)\{(\{[A-Za-z_]\w*\}|[A-Za-z_]\w*)\}")


def names(text: str) -> set[str]:
    return {name for name in _PLACEHOLDER.findall(text) if not name.startswith("{")}


def expand(text: str, values: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda m: m[1] if m[1].startswith("{") else values[m[1]], text)


def escape(text: str) -> str:
    """Return the template that expands to exactly this text."""
    return re.sub(r"(?<!\$)\{[A-Za-z_]\w*\}", lambda m: f"{{{m[0]}}}", text)
