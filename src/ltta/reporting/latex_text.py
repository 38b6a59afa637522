"""Escaping, measuring and wrapping text for LaTeX, without running TeX.

Widths are upper bounds for Computer Modern, which is wider than the Times of most conference templates.
pandas' LaTeX escaping omits `|<>[]*`, so its exporter would replace none of this.
"""

import re
import unicodedata

from ltta.reporting.formats import remove_control_characters

_GREEK_COMMANDS = (
    *("alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta", "iota", "kappa", "lambda", "mu", "nu"),
    *("xi", "pi", "rho", "sigma", "tau", "upsilon", "phi", "chi", "psi", "omega"),
)
_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{
            # Unicode spells it "lamda".
            unicodedata.lookup(f"GREEK SMALL LETTER {command.replace('lambda', 'lamda')}"): f"$\\{command}$"
            for command in _GREEK_COMMANDS
        },
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "|": r"\textbar{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "±": r"$\pm$",
        "−": "$-$",
        "→": r"$\rightarrow$",
        "–": "--",
        # At the start of a row, these would be parsed as arguments of the preceding line break.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
    }
)

# In em, from the 8-point font, whose glyphs are wider than those of the larger sizes.
_GLYPH_CLASS_WIDTHS = {
    "il.,:;'!|[]": 0.3,
    "fj -": 0.36,
    "Irst()": 0.42,
    "cez": 0.48,
    "0123456789ago/*$–{}\\": 0.532,
    "bdhknpquvxyJS_": 0.6,
    "EFLPZ": 0.73,
    "ABCDHNRTUVXYw": 0.8,
    "GKOQ+=−±<>&": 0.84,
    "m%#": 0.89,
}
_GLYPH_WIDTHS = {glyph: width for glyphs, width in _GLYPH_CLASS_WIDTHS.items() for glyph in glyphs}
_WIDEST_GLYPH_WIDTH = 1.1
_WORDS = re.compile(r"\S+\s*")


def escape_latex(text: str) -> str:
    """Return LaTeX code that typesets `text` literally."""
    return remove_control_characters(text).translate(_ESCAPES)


def estimate_width(text: str, font_size: float) -> float:
    """Return the width of `text` in points, in the regular weight."""
    return font_size * sum(_GLYPH_WIDTHS.get(glyph, _WIDEST_GLYPH_WIDTH) for glyph in text)


def wrap_text(text: str, max_width: float, font_size: float) -> list[str]:
    """Split `text` into lines of at most `max_width` points. A word is split only if it is wider than that."""
    lines = [""]
    for word in _WORDS.findall(remove_control_characters(text)):
        is_too_wide = estimate_width(word.rstrip(), font_size) > max_width
        for fragment in word if is_too_wide else [word]:
            if lines[-1] and estimate_width((lines[-1] + fragment).rstrip(), font_size) > max_width:
                lines.append("")
            lines[-1] += fragment
    return [line.strip() for line in lines]
