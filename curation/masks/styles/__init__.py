"""The mask styles: one module for each name in `registry.StyleName`."""

from functools import cache
from importlib import import_module

from curation.masks.registry import StyleName
from curation.masks.styles.base import MaskStyle


@cache
def load_style(name: StyleName) -> MaskStyle:
    """Return the `STYLE` constant of the module `styles.<name>`."""
    style: MaskStyle = import_module(f"{__name__}.{name}").STYLE
    return style
