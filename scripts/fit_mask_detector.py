"""Trains curation/faces/masked.onnx, in about 13 minutes on one core.

python -m scripts.fit_mask_detector ../shared/faces/rmfrd ../shared/faces/lfw/deep
"""

import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from random import Random

import cv2
import numpy as np
import onnx
import torch
import typer
from onnx import helper, numpy_helper
from torch import nn

from app.demo import orl_faces
from curation.arrays import Bools, Pixels
from curation.faces import mask_classifier
from curation.faces.face import CONFIDENT_SCORE
from curation.faces.mask_classifier import INPUT_SIZE
from curation.runtime.progress import track_progress
from scripts.mask_examples.generator import generate_example
from scripts.mask_examples.samples import CROP_MARGIN, FaceSample, load_masked_samples, load_unmasked_samples

LAYERS = ((16, 2), (32, 2), (32, 1), (48, 2), (64, 2))
"""The output channels and the stride of each convolution."""
BATCH_SIZE = 128
HOLDOUT_EXAMPLE_COUNT = 4000
REPORTED_THRESHOLDS = (-2, -1.5, -1, -0.5, 0)


def main(
    real_masks: Path,
    bare_faces: Path,
    examples: int = 160_000,
    epochs: int = 6,
    out: Path = mask_classifier.WEIGHTS_PATH,
) -> None:
    """REAL_MASKS contains files named PERSON_*.jpg, and BARE_FACES a directory for each person."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    masked_paths = sorted(real_masks.glob("*.jpg"))
    unmasked_paths = sorted(bare_faces.glob("*/*.jpg"))
    unmasked_paths += [path for paths in orl_faces.list_orl_faces().values() for path in paths]
    masked_samples, masked_holdout = _split_by_person(
        masked_paths, lambda path: path.name.split("_")[0], load_masked_samples
    )
    unmasked_samples, unmasked_holdout = _split_by_person(
        unmasked_paths, lambda path: path.parent.name, load_unmasked_samples
    )
    crops, labels = _generate_examples(unmasked_samples, masked_samples, examples)
    network = _train_network(crops, labels, epochs)
    onnx.save(_to_onnx(network), out)
    _evaluate_network(network, unmasked_holdout, masked_holdout)


def _split_by_person(
    paths: list[Path], get_person: Callable[[Path], str], load_samples: Callable[[Path], Iterable[FaceSample]]
) -> tuple[list[FaceSample], list[FaceSample]]:
    """Return the training samples and the holdout samples, which are those of one person in eight."""
    training_samples = []
    holdout_samples = []
    for path in paths:
        is_holdout = zlib.crc32(get_person(path).encode()) % 8 == 0
        split = holdout_samples if is_holdout else training_samples
        split.extend(load_samples(path))
    return training_samples, holdout_samples


def _generate_examples(
    unmasked_samples: list[FaceSample], masked_samples: list[FaceSample], count: int
) -> tuple[Pixels, Bools]:
    """Return `count` crops, and whether each shows a mask."""
    rng = Random(0)
    crops = np.empty((count, INPUT_SIZE, INPUT_SIZE, 3), np.uint8)
    labels = np.empty(count, bool)
    with track_progress("Drawing", count, "examples") as advance:
        for index in range(count):
            crops[index], labels[index] = generate_example(unmasked_samples, masked_samples, rng)
            advance(1)
    return crops, labels


def _crop_center(sample: FaceSample) -> Pixels:
    """Return the classifier's crop of `sample`, without augmentation."""
    margin = round(CROP_MARGIN)
    return cv2.resize(sample.pixels[margin:-margin, margin:-margin], (INPUT_SIZE, INPUT_SIZE))


def _to_input_batch(crops: Iterable[Pixels]) -> torch.Tensor:
    inputs = torch.from_numpy(np.stack([mask_classifier.standardize_crop(crop) for crop in crops]))
    return inputs.contiguous(memory_format=torch.channels_last)


def _build_network() -> nn.Sequential:
    layers = []
    in_channels = 3
    for out_channels, stride in LAYERS:
        convolution = nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False)
        layers += [convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)]
        in_channels = out_channels
    return nn.Sequential(*layers, nn.Dropout(0.2), nn.Conv2d(in_channels, 1, 3)).to(memory_format=torch.channels_last)


def _train_network(crops: Pixels, labels: Bools, epoch_count: int) -> nn.Sequential:
    network = _build_network()
    batches = [indices.numpy() for _ in range(epoch_count) for indices in torch.randperm(len(crops)).split(BATCH_SIZE)]
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, total_steps=len(batches), pct_start=0.15)
    with track_progress("Fitting", len(batches), "batches") as advance:
        for indices in batches:
            inputs = _to_input_batch(crops[indices])
            smoothed_labels = torch.from_numpy(labels[indices]) * 0.98 + 0.01
            with torch.autocast("cpu", torch.bfloat16):
                logits = network(inputs.flip(3) if torch.rand(1) < 0.5 else inputs).flatten()
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(logits.float(), smoothed_labels).backward()
            optimizer.step()
            scheduler.step()
            advance(1)
    return network.eval()


def _to_onnx(network: nn.Sequential) -> onnx.ModelProto:
    """Convert `network`, folding each batch normalization into its convolution."""
    fused_layers = [
        nn.utils.fuse_conv_bn_eval(network[3 * index], network[3 * index + 1]) for index in range(len(LAYERS))
    ]
    nodes = []
    weights = []
    tensor_name = "crop"
    for index, layer in enumerate([*fused_layers, network[-1]]):
        if index > 0:
            nodes.append(helper.make_node("Relu", [tensor_name], [f"relu{index}"]))
            tensor_name = f"relu{index}"
        for name, parameter in layer.named_parameters():
            weights.append(numpy_helper.from_array(parameter.detach().numpy(), f"{name}{index}"))
        inputs = [tensor_name, f"weight{index}", f"bias{index}"]
        tensor_name = f"conv{index}"
        nodes.append(helper.make_node("Conv", inputs, [tensor_name], strides=layer.stride, pads=layer.padding * 2))
    input_info = helper.make_tensor_value_info("crop", onnx.TensorProto.FLOAT, [1, 3, INPUT_SIZE, INPUT_SIZE])
    output_info = helper.make_tensor_value_info(tensor_name, onnx.TensorProto.FLOAT, [1, 1, 1, 1])
    graph = helper.make_graph(nodes, "masked", [input_info], [output_info], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def _evaluate_network(network: nn.Module, unmasked_holdout: list[FaceSample], masked_holdout: list[FaceSample]) -> None:
    """Print the error counts on the held-out people, before and after augmentation."""
    _print_errors(network, "real masks", map(_crop_center, masked_holdout), is_masked=True)
    confident_samples = [sample for sample in unmasked_holdout if sample.face.score >= CONFIDENT_SCORE]
    _print_errors(network, "bare faces", map(_crop_center, confident_samples), is_masked=False)
    crops, labels = _generate_examples(unmasked_holdout, masked_holdout, HOLDOUT_EXAMPLE_COUNT)
    _print_errors(network, "altered masks", crops[labels], is_masked=True)
    _print_errors(network, "altered bare faces", crops[~labels], is_masked=False)


@torch.no_grad()
def _print_errors(network: nn.Module, title: str, crops: Iterable[Pixels], is_masked: bool) -> None:
    logits = network(_to_input_batch(crops)).flatten()
    summaries = [f"{((logits > threshold) != is_masked).sum()} at {threshold}" for threshold in REPORTED_THRESHOLDS]
    print(f"Held-out {title}, {len(logits)}; wrong by threshold: {', '.join(summaries)}")


if __name__ == "__main__":
    typer.run(main)
