"""Makes text from users and programs safe to show."""

import re
import unicodedata

# Controls, line separators, marks that reverse the text after them, and what is no character.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def slug(text: str) -> str:
    """Return a name for a text that is safe in a file's name, a shell and a LaTeX label."""
    return "-".join(re.findall(r"[a-z0-9]+", unicodedata.normalize("NFKD", text).lower()))


def printable(text: str) -> str:
    """Spell out control characters and undecodable bytes, which could upset a terminal or file."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)
