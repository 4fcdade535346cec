"""Makes text from users and programs safe to show."""

import re

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out control characters and undecodable bytes, which could upset a terminal or file."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)
