"""Evaluates a trained network on the held-out people, and chooses its match threshold from them."""

from collections.abc import Sequence
from dataclasses import asdict, replace

import torch
from torch import Tensor

from curation.arrays import Floats
from curation.datasets.format import FrozenDataset
from curation.files.run_records import LineageEntry
from curation.runtime.progress import print_notice
from trainer.backbones.base import TorchEmbedder
from trainer.evaluation.holdout import HoldoutEvaluator, HoldoutResult, TooFewPeopleError, compute_fallback_threshold
from trainer.lineage import TrainingDigests
from trainer.methods.base import TrainingMethod
from trainer.methods.webly import Webly
from trainer.runs import RunResult

_RELATION_BATCH_SIZE = 512


def snapshot_weights(method: TrainingMethod) -> dict[str, Tensor]:
    """Return a CPU copy of the network's state dict."""
    return {name: tensor.to("cpu", copy=True) for name, tensor in method.network.state_dict().items()}


def blend_weights(method: TrainingMethod, initial_weights: dict[str, Tensor]) -> None:
    """Interpolate the network in place between `initial_weights` (`settings.blend` = 0) and its trained weights (1).

    This recovers more of the initial network's accuracy than it loses of the training's gain.
    """
    for name, tensor in method.network.state_dict().items():
        if tensor.is_floating_point():
            tensor.lerp_(initial_weights[name].to(tensor.device), 1 - method.settings.blend)


def calibrate_threshold(
    method: TrainingMethod,
    dataset: FrozenDataset,
    initial_weights: dict[str, Tensor] | None,
    digests: TrainingDigests,
    ancestors: Sequence[LineageEntry],
) -> RunResult:
    """Evaluate `method.network` on the holdout, and restore `initial_weights` if they are given and more accurate.

    Held-out people who match `digests` are excluded from the metrics, the threshold and that comparison.
    """
    excluded_labels = digests.find_trained_labels(dataset)
    result = RunResult(
        holdout=None,
        relation=None,
        kept_start=False,
        excluded_people=len(excluded_labels),
        unchecked_ancestors=digests.count_uncovered(ancestors),
        threshold=None,
    )
    embedder = TorchEmbedder(method.network, method.context, method.settings.mirror)
    try:
        evaluator = HoldoutEvaluator(dataset, excluded_labels=excluded_labels)
    except TooFewPeopleError as error:
        print_notice(f"{error} Any threshold comes from the training people instead, and may be too strict.")
        result["threshold"] = compute_fallback_threshold(embedder, dataset)
        return result
    holdout = evaluator.evaluate_embedder(embedder)
    if initial_weights is not None:
        trained_weights = snapshot_weights(method)
        method.network.load_state_dict(initial_weights)
        initial_holdout = evaluator.evaluate_embedder(embedder)
        if initial_holdout.accuracy > holdout.accuracy:
            print_notice(
                f"On the held-out people, training gave {holdout.accuracy:.1%} and the starting weights "
                f"{initial_holdout.accuracy:.1%}, so the model keeps the starting weights."
            )
            holdout = initial_holdout
            result["kept_start"] = True
        else:
            method.network.load_state_dict(trained_weights)
    result["holdout"] = asdict(holdout)
    result["threshold"] = holdout.threshold
    if isinstance(method, Webly):
        result["relation"] = asdict(_calibrate_relation(method, evaluator))
    return result


def _calibrate_relation(method: Webly, evaluator: HoldoutEvaluator) -> HoldoutResult:
    """Shift the relation network's bias so that its best threshold is a score of 0.5, and return its accuracy."""

    def split_on_device(features: Floats) -> tuple[Tensor, ...]:
        return torch.split(torch.from_numpy(features).to(method.context.device), _RELATION_BATCH_SIZE)

    @torch.no_grad()
    def compute_logits(first: Floats, second: Floats) -> Floats:
        batch_logits = map(method.relation.compute_logits, split_on_device(first), split_on_device(second))
        return torch.cat(list(batch_logits)).cpu().numpy()

    method.relation.eval()
    feature_embedder = TorchEmbedder(method.network, method.context, method.settings.mirror, return_features=True)
    features, can_mask = evaluator.embed_faces(feature_embedder)
    method.relation.shift_bias(evaluator.evaluate_embeddings(features, can_mask, compute_logits).threshold)
    return replace(evaluator.evaluate_embeddings(features, can_mask, compute_logits), threshold=0.5)
