"""Draws docs/images/masks.jpg from the sample faces and scikit-image's `astronaut.png`.

python -m scripts.mask_sheet astronaut.png docs/images/masks.jpg
"""

from collections.abc import Iterator
from itertools import batched
from pathlib import Path

import cv2
import numpy as np
import typer
from PIL import Image

from app.demo import orl_faces
from curation.arrays import Pixels
from curation.errors import Unusable
from curation.faces import pipeline, quality
from curation.files import images
from curation.masks.batch import photos
from curation.masks.registry import PATTERNS, STYLES
from curation.masks.settings import MaskSettings

TILE_SIZE = (138, 168)
COLUMN_COUNT = 8


def main(astronaut: Path, out: Path) -> None:
    portrait = images.decode_image(astronaut.read_bytes()).pixels[20:220, 142:306]
    plain_settings = [MaskSettings((style,), patterns=("plain",)) for style in STYLES]
    patterned_settings = [MaskSettings(("cloth",), patterns=(pattern,)) for pattern in PATTERNS[2:]]
    tiles = [
        _render_tile(portrait, seed, settings) for seed, settings in enumerate(plain_settings + patterned_settings)
    ]
    blue_settings = MaskSettings(("surgical",), ("#9cc8e8",))
    tiles += [_render_tile(photo, seed, blue_settings) for seed, photo in enumerate(_simulate_conditions(portrait))]
    for seed, photo in enumerate(_select_faces_by_yaw()):
        tiles.append(_render_tile(photo, seed, MaskSettings((STYLES[seed % len(STYLES)],))))
    rows = [np.hstack(row_tiles) for row_tiles in batched(tiles, COLUMN_COUNT, strict=True)]
    Image.fromarray(np.vstack(rows)).save(out, quality=90)


def _simulate_conditions(portrait: Pixels) -> Iterator[Pixels]:
    """Yield `portrait` in warm, cold, dim and side light, then noisy, blurred, small and tilted."""
    noise = np.random.default_rng(0).normal(0, 9, (*portrait.shape[:2], 1))
    yield cv2.transform(portrait, np.diag([1, 0.85, 0.6]))
    yield cv2.transform(portrait, np.diag([0.75, 0.9, 1.1]))
    yield cv2.convertScaleAbs(portrait, alpha=0.45)
    yield (portrait * np.linspace(1.5, -0.1, portrait.shape[1]).clip(0.35, 1.05)[:, None]).clip(0, 255).astype(np.uint8)
    yield (portrait + noise).clip(0, 255).astype(np.uint8)
    yield cv2.GaussianBlur(portrait, (0, 0), 1.8)
    yield cv2.resize(portrait, None, fx=0.35, fy=0.35, interpolation=cv2.INTER_AREA)
    rotation = cv2.getRotationMatrix2D((82, 100), 25, 1)
    yield cv2.warpAffine(portrait, rotation, portrait.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)


def _select_faces_by_yaw() -> list[Pixels]:
    """Return the most turned photo of each of 16 ORL volunteers, ordered by yaw from left to right."""
    selected_photos = []
    for paths in list(orl_faces.list_orl_faces().values())[:32:2]:
        person_photos = [images.decode_image(path.read_bytes()).pixels for path in paths]
        selected_photos.append(max(person_photos, key=lambda photo: abs(_estimate_yaw(photo))))
    return sorted(selected_photos, key=_estimate_yaw)


def _estimate_yaw(photo: Pixels) -> float:
    faces = pipeline.detect_faces(photo)
    return quality.estimate_pose_angles(faces[0].points)[0] if faces else 0


def _render_tile(photo: Pixels, seed: int, settings: MaskSettings) -> Pixels:
    (result,) = photos.run_interleaved([photos.create_photo_coroutine(photo, seed, settings, "yunet")])
    if isinstance(result, Unusable):
        raise result
    return cv2.resize(result.pixels, TILE_SIZE, interpolation=cv2.INTER_CUBIC)


if __name__ == "__main__":
    typer.run(main)
