from dataclasses import replace

import pytest
import torch

from app.demo.orl_faces import list_orl_faces
from curation.datasets.format import UNLABELED_LABEL, MaskKind, Sample, Split, Subset, write_dataset
from curation.faces import crop, pipeline
from curation.faces.landmarks import predictor
from curation.files import images
from curation.masks import render
from tests.support.small_runs import skip_export

PERSON_ROLES = [Subset.CLEAN] * 5 + [Subset.WEB] * 6 + [Split.HOLDOUT] * 3 + [Subset.UNLABELED] * 4


@pytest.fixture(scope="session")
def portraits():
    """The paths of 4 ORL photos for each of 18 people."""
    return [paths[:4] for paths in list_orl_faces().values() if len(paths) >= 4][: len(PERSON_ROLES)]


@pytest.fixture(scope="session")
def samples(yunet, portraits):
    """Samples of every subset and split. Web people are in 3 stages, and each first photo has a masked copy."""
    all_samples = []
    for person_index, (role, paths) in enumerate(zip(PERSON_ROLES, portraits, strict=True)):
        for photo_index, path in enumerate(paths):
            image, faces = pipeline.find_faces(path.read_bytes())
            main_face = replace(pipeline.select_main_face(faces, image.pixels), masked=False)
            pixels, face = crop.crop_face(image.pixels, main_face)
            landmarks = predictor.predict_landmarks_68(pixels, face)
            subset = Subset.CLEAN if role == Split.HOLDOUT else role
            sample = Sample(
                f"{person_index}-{photo_index}",
                images.encode_jpeg(pixels),
                face,
                landmarks,
                label=UNLABELED_LABEL if role == Subset.UNLABELED else person_index,
                subset=Subset.DOUBTFUL if role == Subset.WEB and photo_index == 3 else subset,
                split=Split.HOLDOUT if role == Split.HOLDOUT else Split.TRAIN,
                stage=(10 - person_index) // 2 if role == Subset.WEB else 0,
                rank=2 * photo_index + person_index % 2,
            )
            all_samples.append(sample)
            if photo_index == 0:
                jpeg = images.encode_jpeg(render.wear(pixels, face, landmarks, person_index))
                masked_copy = replace(
                    sample, key=f"{person_index}-m", jpeg=jpeg, mask=MaskKind.SYNTHETIC, original=sample.key
                )
                all_samples.append(masked_copy)
    return all_samples


@pytest.fixture(scope="session")
def dataset(samples, tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("datasets") / "all", samples, {})


@pytest.fixture
def write_filtered_dataset(samples, tmp_path):
    """A function that writes a dataset of the samples for which its `predicate` is true."""
    return lambda predicate: write_dataset(tmp_path / "filtered", filter(predicate, samples), {})


@pytest.fixture
def without_export():
    with skip_export():
        yield


@pytest.fixture
def seeded_torch():
    torch.manual_seed(0)
