"""A project's `facemill.toml`, read once at the entry point."""

import json
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from crawler.settings import CollectSettings
from curation.config import loader
from curation.config.settings import CurateSettings, FreezeSettings, GroupSettings
from curation.errors import FacemillError
from curation.files import atomic
from curation.layout import SETTINGS_FILE
from curation.masks.settings import MaskSettings

_TEMPLATE = """\
# Every setting has a default. Remove a line's # to change it; docs/settings.md lists them all.

[collect]
# contact = ""            # your email address or site, sent with every request; search sources need it
# per_person = 200        # photos from each search source
# per_owner = 5

[curate]
# detector = "yunet"      # or "hog"
# embedder = "dlib"       # sface, buffalo_s, buffalo_l, dlib, a run's name, or the path of an ONNX file
# min_face = 24           # pixels
# retention_days = 30     # delete dropped photos after this long; without it they stay

[groups]
# names = ["Caucasian", "Asian", "Indian", "African"]
# nationalities = { Singapore = "Asian" }
# estimate = false        # guess groups from faces; read docs/curation.md first

[freeze]
# balance = "weights"     # or "sample", or "none"
# mask_share = 0.5
# holdout = 0.1
# seed = 0
# licenses = ["CC0", "CC BY", "CC BY-SA"]   # without this, photos under any licence

[mask]
# styles = ["surgical", "n95", "kn95", "cloth"]
# colours = ["white", "#7fb8e0"]   # without this, the colours that each style is sold in
# patterns = ["plain", "dots"]
# texture = "fabric.png"
"""


@dataclass(frozen=True)
class ProjectSettings:
    """One field for each table of `facemill.toml`."""

    collect: CollectSettings = field(default_factory=CollectSettings)
    curate: CurateSettings = field(default_factory=CurateSettings)
    groups: GroupSettings = field(default_factory=GroupSettings)
    freeze: FreezeSettings = field(default_factory=FreezeSettings)
    mask: MaskSettings = field(default_factory=MaskSettings)


def load_settings(root: Path) -> ProjectSettings:
    """Return the settings of the project in `root`, or the defaults if it is not a project.

    FACEMILL_DETECTOR overrides `curate.detector`. A relative `mask.texture` is resolved against `root`.
    """
    path = root / SETTINGS_FILE
    file_values = loader.read_toml(path) if path.is_file() else {}
    settings = _apply_overrides(ProjectSettings(), file_values, path)
    if detector := os.environ.get("FACEMILL_DETECTOR"):
        settings = _apply_overrides(settings, {"curate": {"detector": detector}}, "FACEMILL_DETECTOR")
    if settings.mask.texture:
        texture_path = root.resolve() / settings.mask.texture
        settings = replace(settings, mask=replace(settings.mask, texture=str(texture_path)))
    return settings


def _apply_overrides(settings: ProjectSettings, overrides: dict[str, Any], source: Path | str) -> ProjectSettings:
    try:
        return loader.apply_overrides(settings, overrides)
    except FacemillError as error:
        raise FacemillError(f"In {source}: {error}") from None


def render_template(embedder: str) -> str:
    """Return the text of a new settings file that sets `curate.embedder`."""
    return _TEMPLATE.replace('# embedder = "dlib"', f"embedder = {json.dumps(embedder, ensure_ascii=False)}")


def create_settings_file(root: Path, text: str = _TEMPLATE) -> bool:
    """Write `text` to the settings file unless that exists, and return whether it was written.

    A new `root` directory is accessible only to its owner, because it will contain personal data.
    """
    if (root / SETTINGS_FILE).exists():
        return False
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    atomic.write_bytes_atomically(root / SETTINGS_FILE, text.encode())
    return True
