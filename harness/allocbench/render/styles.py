"""How an allocator looks. That follows from its label alone, so it is the same in every figure."""

import functools
import re
import warnings
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

Dashes = tuple[float, ...]  # lengths on and off, in line widths; empty for a solid line

_DASHED, _DOTTED, _DASH_DOT, _LONG = (4, 1.5), (1, 1.2), (4, 1.2, 1, 1.2), (7, 1.5)


@dataclass(frozen=True)
class Style:
    colour: str
    hatch: str
    marker: str
    dashes: Dashes

    @property
    def ink(self) -> str:
        """A colour that shows on top of this one."""
        red, green, blue = bytes.fromhex(self.colour[1:])
        return "#333333" if 0.3 * red + 0.59 * green + 0.11 * blue > 150 else "#FFFFFF"

    @property
    def bar(self) -> dict[str, Any]:
        """Keyword arguments for a bar. A hatch takes the colour of the edge."""
        return {"facecolor": self.colour, "hatch": self.hatch, "edgecolor": self.ink, "lw": 0}

    @property
    def line(self) -> dict[str, Any]:
        """Keyword arguments for a line."""
        dashes = (0, self.dashes) if self.dashes else "-"
        size = 5.5 if self.marker == "*" else 3.6  # a star has little area for its width
        marker = {"marker": self.marker, "markersize": size, "markeredgewidth": 0}
        return {"color": self.colour, "linestyle": dashes, **marker}


# From Okabe and Ito's palette and Paul Tol's, which are made for colour-blind readers.
NAMED = {
    "glibc": Style("#111111", "", "o", ()),
    "freeguard": Style("#0072B2", "", "s", ()),
    "guarder": Style("#E69F00", "//////", "^", _DASHED),
    "s2malloc": Style("#009E73", "\\\\\\\\\\\\", "D", _DASH_DOT),
    "heapserver": Style("#CC79A7", "||||||||", "v", _DOTTED),
    "dangzero": Style("#56B4E9", "xxxxxx", "P", _LONG),
    "metalloc": Style("#332288", "------", "X", _DASHED),
    "rampart": Style("#D55E00", "++++++", "*", ()),
    "mimalloc": Style("#BBBBBB", "///", "<", _DASH_DOT),
    "jemalloc": Style("#882255", "\\\\\\", ">", _LONG),
    "tcmalloc": Style("#DDCC77", "---", "p", _DOTTED),
    "scudo": Style("#225522", "xxx", "h", _DASHED),
}

# The lengths of these are distinct primes, so that each trait cycles apart from the others.
_OUTSIDE = ("#AA4499", "#999933", "#8877DD", "#EE8866", "#668899", "#663333", "#EE3377")
_SHADES = (0.45, -0.4, 0.25, -0.62, -0.2)  # towards white, or black if negative
# No dots or rings: each is a path of its own, and they add a megabyte to an SVG.
_HATCHES = (*(4 * line for line in "/-\\x|+"), *(8 * line for line in "/-\\x"), "////----")
_MARKERS = "osD^vP<X>p*hd"
_DASHES = ((2, 1), (5, 1, 1, 1, 1, 1), (3, 2.5))
_NUMBER = re.compile(r"\d{1,18}")


def _index(label: str) -> int:
    """Return a hash of a label that moves in step with the numbers in it.

    Labels that differ in one number are then sure to differ in hatch over 11 consecutive values,
    or over 0 and ten consecutive powers of two, which is what sweeps use.
    """
    shape = zlib.crc32(_NUMBER.sub("#", label).encode(errors="replace"))
    numbers = reversed(_NUMBER.findall(label))
    return shape + sum(int(number) * 17**place for place, number in enumerate(numbers))


def _shade(colour: str, amount: float) -> str:
    goal = 255 if amount > 0 else 0
    channels = (round(each + (goal - each) * abs(amount)) for each in bytes.fromhex(colour[1:]))
    return "#" + bytes(channels).hex().upper()


@functools.cache
def style(label: str) -> Style:
    """Return a label's style. A variant such as `s2malloc:nearby=4` is a shade of its family."""
    if label in NAMED:
        return NAMED[label]
    index = _index(label)
    if family := NAMED.get(re.split(r"[^a-z0-9]", label.lower())[0]):
        colour = _shade(family.colour, _SHADES[index % len(_SHADES)])
    else:
        colour = _OUTSIDE[index % len(_OUTSIDE)]
    return Style(
        colour,
        _HATCHES[index % len(_HATCHES)],
        _MARKERS[index % len(_MARKERS)],
        _DASHES[index % len(_DASHES)],
    )


def warn_of_twins(labels: Iterable[str]) -> None:
    """Warn if two labels look the same. A look depends on the label alone, so that can happen."""
    seen: dict[tuple[str, str], str] = {}
    for label in labels:
        if (twin := seen.setdefault((style(label).colour, style(label).hatch), label)) != label:
            warnings.warn(
                f"'{twin}' and '{label}' have the same colour and hatch; their bars stand in the "
                "legend's order, and another label for either would give it another look",
                stacklevel=2,
            )
