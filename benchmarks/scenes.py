"""Large photos, made from the sample faces: 1280-pixel web photos and 12-megapixel phone photos."""

from pathlib import Path
from random import Random

import numpy as np
from PIL import Image, ImageFilter

WEB_SIZE = (1280, 960)
PHONE_SIZE = (4000, 3000)


def render_portrait(subject_path, background_paths, size, rng):
    """Return the image at `subject_path`, enlarged and cropped to `size`."""
    width, height = size
    top = (width - height) // 2
    return Image.open(subject_path).resize((width, width), Image.Resampling.BICUBIC).crop((0, top, width, top + height))


def render_group(subject_path, background_paths, size, rng):
    """Return an image of `size` with the subject and one to three smaller faces, on a tiled background."""
    width, height = size
    scene = Image.new("RGB", size)
    cell_size = width // 4
    for left in range(0, width, cell_size):
        for top in range(0, height, cell_size):
            background = Image.open(rng.choice(background_paths)).crop((0, 190, 60, 250))
            scene.paste(background.resize((cell_size, cell_size)), (left, top))
    corners = [(x * width * 0.7, y * height * 0.6) for x in (0, 1) for y in (0, 1)]
    people = [
        (rng.choice(background_paths), rng.uniform(0.14, 0.3), corner)
        for corner in rng.sample(corners, rng.randint(1, 3))
    ]
    people.append((subject_path, rng.uniform(0.3, 0.4), (0.3 * width, 0.25 * height)))
    for path, width_fraction, (left, top) in people:
        side = int(width_fraction * width)
        scene.paste(Image.open(path).resize((side, side), Image.Resampling.BICUBIC), (int(left), int(top)))
    return scene


def write_scenes(photo_paths, background_paths, output_directory: Path, render_scene, size):
    """Write one scene per photo, in a directory per person. Added noise makes the JPEG sizes realistic."""
    rng = Random(0)
    noise = np.random.default_rng(0).normal(128, 8, size[::-1]).astype(np.uint8)
    grain = np.asarray(Image.fromarray(noise).filter(ImageFilter.GaussianBlur(0.5)), np.int16)[..., None] - 128
    for path in photo_paths:
        (output_directory / path.parent.name).mkdir(parents=True, exist_ok=True)
        pixels = (np.asarray(render_scene(path, background_paths, size, rng)) + grain).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(output_directory / path.parent.name / path.name, quality=85)
