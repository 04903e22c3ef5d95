"""The `[mask]` table of `facemill.toml`."""

from dataclasses import dataclass
from functools import lru_cache

from curation.config.loader import require_setting
from curation.config.settings import DetectorName
from curation.errors import FacemillError
from curation.masks.registry import STYLES, PatternName, StyleName

JPEG_EXTENSIONS = (".jpg", ".jpeg")
"""Files with these suffixes stay JPEG. Any other becomes a PNG."""


@dataclass(frozen=True)
class MaskSettings:
    """The options that a seed samples from. A value listed twice is twice as likely.

    The `repr` of this class and of `Recipe` is hashed into every output's marker, so a rename invalidates them all.
    """

    styles: tuple[StyleName, ...] = STYLES
    colours: tuple[str, ...] = ()
    """CSS names or `#rrggbb`. If empty, each style uses its own `MaskStyle.colors`."""
    patterns: tuple[PatternName, ...] = ()
    """If empty, each style has a pattern with its own `MaskStyle.pattern_probability`."""
    texture: str | None = None
    """The path of an image to print on every mask, instead of colors and patterns."""

    def __post_init__(self) -> None:
        require_setting(
            bool(self.styles), "mask.styles", f"a list of at least one of {', '.join(STYLES)}", list(self.styles)
        )
        for color in self.colours:
            parse_color(color)


@dataclass(frozen=True)
class Recipe:
    """Everything that `facemill mask` needs besides the photos."""

    settings: MaskSettings
    seed: int = 0
    detector: DetectorName = "yunet"


@lru_cache(256)
def parse_color(color: str) -> tuple[float, float, float]:
    """Return the RGB values, 0 to 255, of a CSS name or `#rrggbb` code. Raises FacemillError for any other text."""
    from PIL import ImageColor

    try:
        red, green, blue = ImageColor.getrgb(color.strip())[:3]
    except ValueError:
        raise FacemillError(
            f'{color!r} is not a colour. Set mask.colours to a name such as "navy" or a code such as "#7fb8e0".'
        ) from None
    return red, green, blue
