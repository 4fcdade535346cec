"""How an allocator looks. That follows from its label, unless another in the figure looks alike."""

import colorsys
import functools
import math
import operator
import re
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

_T = TypeVar("_T")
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
_CLEAR = 110  # colours that are this far apart can be told apart in a legend
_HUE, _GREY = 30 / 360, 0.15  # the least turn between two hues, and the saturation that has none
_SPARE = tuple(
    "#"
    + bytes(round(255 * part) for part in colorsys.hls_to_rgb(hue / 18, light, deep)).hex().upper()
    for hue in range(18)
    for light in (0.25, 0.42, 0.6, 0.76)
    for deep in (0.3, 0.7)
)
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


def _plain(label: str) -> str:
    """A paper's spelling of a name, such as Heap Server, is that allocator's too."""
    return label.lower().replace(" ", "")


@functools.cache
def style(label: str) -> Style:
    """Return a label's style. A variant such as `s2malloc:nearby=4` is a shade of its family."""
    if known := NAMED.get(_plain(label)):
        return known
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


def _distance(one: str, other: str) -> float:
    """Estimate how far apart two colours look, from 0 to about 765. The eye favours green."""
    pairs = zip((2, 4, 3), bytes.fromhex(one[1:]), bytes.fromhex(other[1:]), strict=True)
    return math.sqrt(sum(weight * (a - b) ** 2 for weight, a, b in pairs))


def _same_hue(one: str, other: str) -> bool:
    """Shades of one hue read as variants of one allocator. A grey has no hue."""
    (hue, depth, _), (other_hue, other_depth, _) = (
        colorsys.rgb_to_hsv(*bytes.fromhex(colour[1:])) for colour in (one, other)
    )
    return min(depth, other_depth) > _GREY and abs(math.remainder(hue - other_hue, 1)) < _HUE


def _same_pattern(one: str, other: str) -> bool:
    return set(one) == set(other)


def _rarest(
    own: _T, choices: Sequence[_T], taken: list[_T], alike: Callable[[_T, _T], bool] = operator.eq
) -> _T:
    """Choose what the fewest have, and then what the fewest resemble. A tie goes to `own`."""
    return min(
        [own, *choices],
        key=lambda choice: (taken.count(choice), sum(alike(choice, each) for each in taken)),
    )


def _apart(own: Style, taken: Sequence[Style]) -> Style:
    """Change those traits of a style that others already have. A variant keeps its hue."""
    colours = _OUTSIDE if own.colour in _OUTSIDE else ()
    own = Style(
        colour=_rarest(own.colour, colours, [each.colour for each in taken], _same_hue),
        hatch=_rarest(own.hatch, _HATCHES, [each.hatch for each in taken], _same_pattern),
        marker=_rarest(own.marker, _MARKERS, [each.marker for each in taken]),
        dashes=_rarest(own.dashes, _DASHES, [each.dashes for each in taken]),
    )

    def room(colour: str) -> float:
        # Once hatches or markers have run out, those who share one need twice the distance.
        return min(
            _distance(colour, each.colour)
            / (1 + (own.hatch == each.hatch or own.marker == each.marker))
            for each in taken
        )

    if not taken or room(own.colour) >= _CLEAR:
        return own
    clear = [colour for colour in _SPARE if room(colour) >= _CLEAR]
    nearest = min(clear, key=lambda colour: _distance(colour, own.colour), default=None)
    return replace(own, colour=nearest or max(_SPARE, key=room))


def distinct(labels: Iterable[str]) -> dict[str, Style]:
    """Return the styles for one figure, in which no two look alike.

    The allocators that are known by name keep theirs. The order of the labels does not matter.
    """
    found: dict[str, Style] = {}
    for label in sorted(set(labels), key=lambda label: (_plain(label) not in NAMED, label)):
        own = style(label)
        keeps = _plain(label) in NAMED and own not in found.values()
        found[label] = own if keeps else _apart(own, list(found.values()))
    return found
