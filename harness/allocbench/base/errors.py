"""The one exception for bad usage or input, and help in wording it."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """Something the user can mend. The message names the cause and the remedy; exit status 2."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return the end of an error message, which offers the nearest valid name or all of them."""
    choices = sorted(known)
    if nearest := difflib.get_close_matches(name, choices, n=1):
        return f"did you mean '{nearest[0]}'?"
    return f"choose from {', '.join(choices)}" if choices else "there are none"


def unknown(what: str, name: str, known: Iterable[str]) -> UserError:
    return UserError(f"unknown {what} '{name}'; {suggest(name, known)}")
