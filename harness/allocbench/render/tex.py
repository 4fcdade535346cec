"""Text for pdflatex. What comes out is ASCII, and needs no more than the default fonts."""

import re
import unicodedata
from pathlib import Path

from allocbench.render.figures import COLUMN
from allocbench.render.report import Figure
from allocbench.render.text import printable

_GREEK = (
    *("alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta", "iota", "kappa", "mu"),
    *("nu", "xi", "pi", "rho", "sigma", "tau", "upsilon", "phi", "chi", "psi", "omega"),
)
_LETTERS = {"ß": "ss", "æ": "ae", "Æ": "AE", "œ": "oe", "ø": "o", "Ø": "O", "ł": "l", "Ł": "L"}
_SYMBOLS = {
    **{c: f"\\{c}" for c in "#%&"},
    # The default text font has other glyphs in these places, and the typewriter font has these.
    **{c: f"\\texttt{{\\char{ord(c)}}}" for c in '\\{}"^$'},
    **{c: f"{{{c}}}" for c in "[]*"},  # or the \\ of the row above would take them as its own
    "`": r"\`{}",
    "_": r"\_",
    "~": r"$\sim$",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    "×": r"$\times$",
    "±": r"$\pm$",
    "≥": r"$\geq$",
    "≤": r"$\leq$",
    "≈": r"$\approx$",
    "→": r"$\rightarrow$",
    "\N{MINUS SIGN}": "$-$",
    "·": r"$\cdot$",
    "°": r"$^\circ$",
    "†": r"$\dagger$",
    "µ": r"$\mu$",
    "–": "{--}",
    "—": "{---}",
    "…": r"\dots{}",
    "\N{LEFT SINGLE QUOTATION MARK}": "{`}",
    "\N{RIGHT SINGLE QUOTATION MARK}": "{'}",
    "“": "{``}",
    "”": "{''}",
    "\N{NO-BREAK SPACE}": "~",
    "λ": r"$\lambda$",
    **{unicodedata.lookup(f"GREEK SMALL LETTER {name}"): f"$\\{name}$" for name in _GREEK},
    **{letter: f"\\{name}{{}}" for letter, name in _LETTERS.items()},
}
_MARKS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
_ACCENTS = dict(zip(_MARKS, "`'^~=u.\"rHvc", strict=True))
# Followed by a box, which it scales down if that is wider than the line.
SHRUNK = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"
# A figure must leave room for its caption, or its float runs off the foot of the page.
_LOWERED = r"\resizebox{!}{\ifdim\height>.88\textheight.88\textheight\else\height\fi}"
_BREAK = r"\allowbreak{}"
_LONGEST_WORD = 16
_LONGEST_PIECE = 32
_JOINTS = ":,=/_-"


def _character(character: str) -> str:
    if character in _SYMBOLS:
        return _SYMBOLS[character]
    if character.isascii():
        return character
    parts = unicodedata.normalize("NFD", character)
    base, marks = parts[0], parts[1:]
    if base.isascii() and base.isalpha() and marks in _ACCENTS:
        dotless = r"\i" if base == "i" else base
        return f"\\{_ACCENTS[marks]}{{{dotless}}}"
    return f"\\texttt{{[U+{ord(character):04X}]}}"


def length(text: str) -> int:
    """Estimate the width of a text when it is set, in average letters."""
    text = unicodedata.normalize("NFC", printable(text))
    capitals = sum(character.isupper() or character in "%@&#×" for character in text)
    spelt = 0 if text.isascii() else sum("[U+" in _character(character) for character in text)
    return len(text) + capitals // 2 + 8 * spelt


def pieces(text: str) -> list[str]:
    """Return the parts of a text between which a line may be broken."""
    return [piece for word in text.split(" ") for piece in _pieces(word)]


def _pieces(word: str) -> list[str]:
    """A long word is broken after its punctuation, and elsewhere only if it cannot fit a cell."""
    if length(word) <= _LONGEST_WORD:
        return [word]
    parts = re.split(f"(?<=[{_JOINTS}])(?=[^{_JOINTS}])", word)
    return [bit for part in parts for bit in (part if length(part) > _LONGEST_PIECE else [part])]


def _letters(word: str) -> str:
    letters = [_character(character) for character in word]
    for index, character in enumerate(word[:-1]):
        if character in "-'" and word[index + 1] == character:  # or the two would become one
            letters[index] += r"\kern0pt{}"
    return "".join(letters)


def _word(word: str, breakable: bool) -> str:
    return _BREAK.join(map(_letters, _pieces(word) if breakable else [word]))


def escape(text: str, breakable: bool = False) -> str:
    """Escape a text for LaTeX. A character that the fonts lack is spelt as its code point.

    With `breakable`, a long word such as a path may be split, and gains no hyphen.
    """
    words = unicodedata.normalize("NFC", printable(text)).split(" ")
    return " ".join(_word(word, breakable) for word in words)


def figure(drawn: Figure, folder: Path) -> str:
    """Return a LaTeX float that includes the figure's PDF, with its caption."""
    kind = "figure" if drawn.size[0] <= COLUMN else "figure*"
    # Any other folder is left to the paper's \graphicspath.
    plain = re.fullmatch(r"[\w-][\w/-]*", folder.as_posix(), re.ASCII)
    path = f"{folder.as_posix()}/{drawn.name}" if plain else drawn.name
    caption = ". ".join(part for part in (drawn.title, drawn.caption) if part)
    picture = f"{_LOWERED}{{%\n{SHRUNK}{{\\includegraphics{{{path}.pdf}}}}}}"
    return (
        f"\\begin{{{kind}}}\n\\centering\n{picture}\n"
        f"\\caption{{{escape(caption)}}}\n\\label{{fig:{drawn.name}}}\n\\end{{{kind}}}\n"
    )
