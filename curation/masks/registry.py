"""The names of the mask styles and patterns, for settings validation, the CLI's help and the dashboard.

This module imports only the standard library. To add a style, write `styles/NAME.py` with a `STYLE` constant and
append NAME to `StyleName`. The order of the names affects which mask a seed selects.
"""

from typing import Literal, get_args

type StyleName = Literal["surgical", "n95", "kn95", "cloth"]
type PatternName = Literal["plain", "stripes", "dots", "checks", "camouflage", "flowers"]

STYLES: tuple[StyleName, ...] = get_args(StyleName.__value__)
PATTERNS: tuple[PatternName, ...] = get_args(PatternName.__value__)


def format_style_label(name: str) -> str:
    """Return a style's display name: "Surgical" for a word, and "KN95" for the code of a standard."""
    return name.title() if name.isalpha() else name.upper()
