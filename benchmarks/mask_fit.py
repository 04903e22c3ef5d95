"""How many faces are masked, and how well the masks cover annotated landmarks that were not used to fit them.

python -m benchmarks.mask_fit ../shared/faces --sheet profiles.png
"""

from collections import Counter
from itertools import batched
from pathlib import Path

import cv2
import numpy as np
import typer
from defusedxml import ElementTree

from curation.enums import Reason
from curation.errors import Unusable
from curation.faces.mask_classifier import is_masked
from curation.faces.pipeline import detect_faces, select_main_face
from curation.files import images
from curation.masks.batch import photos
from curation.masks.settings import MaskSettings

LANDMARK_REGIONS = {"nose tip": [30], "lips": list(range(48, 68)), "chin": [7, 8, 9], "eyes": list(range(36, 48))}
SEED_COUNT = 8


def mask_photo(pixels, seed):
    """Return the `MaskedPhoto` of `pixels` with the default settings, or raise `Unusable`."""
    [result] = photos.run_interleaved([photos.create_photo_coroutine(pixels, seed, MaskSettings(), "yunet")])
    if isinstance(result, Unusable):
        raise result
    return result


def measure_mask_rate(name, paths):
    """Print the count of each outcome. Return the masked images, or the originals where masking failed."""
    outcomes = Counter()
    output_images = []
    for seed, path in enumerate(paths):
        pixels = images.decode_image(path.read_bytes()).pixels
        try:
            result = mask_photo(pixels, seed)
            # If the main face is classified as already masked, only bystanders got a mask, which counts as a failure.
            if Reason.ALREADY_MASKED in result.skip_reasons and is_masked(
                pixels, select_main_face(detect_faces(pixels), pixels)
            ):
                raise Unusable(Reason.ALREADY_MASKED)
            pixels = result.pixels
            outcome = "masked"
        except Unusable as error:
            outcome = error.reason.value
        outcomes[outcome] += 1
        output_images.append(pixels)
    print(f"{name}: {outcomes['masked'] / len(paths):.2%} of {len(paths)} masked; {dict(outcomes)}")
    return output_images


def iter_annotated_photos(directory):
    """Yield each photo's pixels and its annotated landmarks, of shape (faces, 68, 2)."""
    for annotation_file in sorted(directory.glob("*.xml")):
        for image in ElementTree.parse(annotation_file).iter("image"):
            faces = [[(float(point.get("x")), float(point.get("y"))) for point in box] for box in image.iter("box")]
            yield images.decode_image((directory / image.get("file")).read_bytes()).pixels, np.array(faces)


def measure_coverage(directory):
    """Print the fraction of annotated landmarks in each region that lie inside the mask's outline."""
    counts = Counter()
    for pixels, faces in iter_annotated_photos(directory):
        for seed in range(SEED_COUNT):
            outlines = [mask.outline for mask in mask_photo(pixels, seed).masks]
            for landmarks in faces:
                counts["faces"] += 1
                nearest_outline = min(outlines, key=lambda outline: np.hypot(*(outline.mean(axis=0) - landmarks[62])))
                if np.hypot(*(nearest_outline.mean(axis=0) - landmarks[62])) > np.ptp(landmarks[:, 0]) / 2:
                    continue
                counts["masked"] += 1
                # The annotations are whole pixels.
                depths = np.array([cv2.pointPolygonTest(nearest_outline, point, True) for point in landmarks.tolist()])
                counts.update({region: int((depths[rows] > -0.5).sum()) for region, rows in LANDMARK_REGIONS.items()})
    print(
        f"Groups: {counts['masked']} of {counts['faces']} masked ({SEED_COUNT} seeds for each face). Landmarks covered:"
    )
    for region, rows in LANDMARK_REGIONS.items():
        print(f"  {region}: {counts[region] / counts['masked'] / len(rows):.1%}")


def main(faces: Path, sheet: Path | None = None):
    cv2.setNumThreads(1)
    measure_mask_rate("LFW test", sorted(faces.glob("lfw/test/*/*.jpg")))
    profiles = sorted(faces.glob("cfp/Data/Images/*/profile/*.jpg"))
    output_images = measure_mask_rate("CFP, first ten people", profiles[:40])
    output_images += measure_mask_rate("CFP, other ten", profiles[40:])
    measure_coverage(faces / "groups")
    if sheet:
        tiles = [cv2.resize(image, (150, 170), interpolation=cv2.INTER_AREA) for image in output_images]
        cv2.imwrite(str(sheet), np.vstack([np.hstack(row) for row in batched(tiles[:80], 10)])[..., ::-1])


if __name__ == "__main__":
    typer.run(main)
