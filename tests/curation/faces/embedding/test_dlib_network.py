import numpy as np
import torch

from curation.faces.embedding.dlib_network import DlibResNet


def test_dlib_resnet_matches_dlib(crops, expected_descriptors):
    with torch.inference_mode():
        descriptors = DlibResNet.from_pretrained()(torch.from_numpy(crops).permute(0, 3, 1, 2)).numpy()
    assert np.abs(descriptors - expected_descriptors).max() < 1e-5
