"""The webly paper's Eq. 4 (Zheng et al., 2021), the losses of its ablation, and semi-hard mining."""

import torch
from torch import Tensor
from torch.nn import functional


def compute_symmetric_cross_entropy(logits: Tensor, targets: Tensor, reverse_weight: float, log_zero: float) -> Tensor:
    """Return cross-entropy plus `reverse_weight` times reverse cross-entropy, with log(0) defined as `log_zero`."""
    target_log_probs = logits.log_softmax(1).gather(1, targets[:, None])
    return (-target_log_probs - reverse_weight * log_zero * (1 - target_log_probs.exp())).mean()


def compute_score_loss(scores: Tensor, targets: Tensor, kind: str, loss_mask: Tensor | None = None) -> Tensor:
    """Return the mean `l1`, `l2` or `cosine` distance between the rows of `scores` and the one-hot `targets`.

    `scores` are (n, classes), from 0 to 1. With a `loss_mask` of that shape, only its true entries contribute, and
    `l1` and `l2` are means over those entries. Without one, they are sums over a row.
    """
    expected_scores = to_one_hot(targets, scores.shape[1]).float()
    if loss_mask is not None:
        scores = scores * loss_mask
    if kind == "cosine":
        return (1 - functional.cosine_similarity(scores, expected_scores)).mean()
    errors = (scores - expected_scores).abs() if kind == "l1" else (scores - expected_scores).square()
    return errors.sum() / (len(scores) if loss_mask is None else loss_mask.sum())


def compute_semi_hard_mask(logits: Tensor, targets: Tensor, margin: float) -> Tensor:
    """Return a mask of (queries, ways) `logits`: each target, and the negatives less than `margin` below it.

    A negative above the target is excluded, as it may be label noise. A row with no semi-hard negative is all true.
    """
    logit_gaps = logits.gather(1, targets[:, None]) - logits
    is_semi_hard = (logit_gaps > 0) & (logit_gaps < margin)
    return is_semi_hard | to_one_hot(targets, logits.shape[1]) | ~is_semi_hard.any(1, keepdim=True)


def to_one_hot(targets: Tensor, class_count: int) -> Tensor:
    """Return a boolean (n, class_count) encoding of (n,) `targets`."""
    return targets[:, None] == torch.arange(class_count, device=targets.device)
