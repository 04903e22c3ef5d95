import numpy as np

from trainer.data.crops import _perturb_points


def test_perturb_points_matches_detector_error_on_masks(dataset):
    face = dataset.read_face(0)
    displacements = np.stack([_perturb_points(face, seed).points for seed in range(200)]) - face.points
    eye_mouth_distance = np.linalg.norm(face.points[:2].mean(0) - face.points[3:].mean(0))
    assert 0.07 < np.linalg.norm(displacements, axis=2).mean() / eye_mouth_distance < 0.13
    assert np.abs(displacements.mean(axis=0)).max() / eye_mouth_distance < 0.06
