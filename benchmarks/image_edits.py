"""The eight ordinary edits under which a photo is still a copy."""

import io

from PIL import Image, ImageDraw, ImageEnhance, ImageOps


def _add_caption(image, rng):
    image = image.copy()
    top = image.height * rng.uniform(0.75, 0.85)
    draw = ImageDraw.Draw(image)
    draw.rectangle([0, top, image.width, top + image.height * 0.15], fill="black")
    draw.text((8, top + 4), "Photo of the day", fill="white", font_size=image.height // 11)
    return image


def _crop_randomly(image, rng):
    left, top, right, bottom = rng.uniform(0.05, 0.2, 4) * (image.size * 2)
    return image.crop((left, top, image.width - right, image.height - bottom))


def _resize_randomly(image, rng):
    scale = rng.uniform(0.45, 0.75)
    return image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.LANCZOS)


EDITS = {
    "recompressed": lambda image, rng: Image.open(io.BytesIO(encode_jpeg(image, int(rng.integers(20, 50))))),
    "resized": _resize_randomly,
    "cropped": _crop_randomly,
    "mirrored": lambda image, rng: ImageOps.mirror(image),
    "greyed": lambda image, rng: image.convert("L"),
    "brightened": lambda image, rng: ImageEnhance.Brightness(image).enhance(rng.uniform(1.15, 1.4)),
    "captioned": _add_caption,
    "tilted": lambda image, rng: image.rotate(rng.uniform(3, 12) * rng.choice([-1, 1]), Image.Resampling.BICUBIC),
}


def encode_jpeg(image, quality=85):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()
