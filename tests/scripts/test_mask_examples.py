from random import Random

import numpy as np

from curation.faces.mask_classifier import INPUT_SIZE
from scripts.mask_examples import generator, samples
from tests.support import projects, requirements


def test_generate_example_returns_crops_of_both_classes(yunet):
    unmasked_samples = list(samples.load_unmasked_samples(projects.get_lfw_photo_path("Alejandro_Toledo", 0)))
    masked_samples = list(
        samples.load_masked_samples(min(requirements.require_shared_path("faces/rmfrd").glob("*.jpg")))
    )
    rng = Random(0)
    examples = [generator.generate_example(unmasked_samples, masked_samples, rng) for _ in range(300)]
    assert {(crop.shape, crop.dtype) for crop, _ in examples} == {((INPUT_SIZE, INPUT_SIZE, 3), np.dtype(np.uint8))}
    assert 0.35 < np.mean([is_masked for _, is_masked in examples]) < 0.55
