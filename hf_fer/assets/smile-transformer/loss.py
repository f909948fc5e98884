"""The classification loss that every model and the trainer share."""

from typing import Any

from torch import Tensor
from torch.nn import functional

IGNORE_INDEX = -100


def compute_classification_loss(
    logits: Tensor, labels: Tensor, sample_weight: Tensor | None = None
) -> Tensor:
    """Mean cross-entropy in float32. `labels` are class ids (B,) or distributions (B, C).

    The weighted sum is divided by the number of samples whose id is not `IGNORE_INDEX`, not by the sum of the
    weights: the dynamic weight loss of Smile Transformer shrinks over a run by design.
    """
    targets = labels.float() if labels.ndim == 2 else labels.long()
    losses = functional.cross_entropy(logits.float(), targets, reduction="none", ignore_index=IGNORE_INDEX)
    if sample_weight is not None:
        losses = losses * sample_weight.float()
    return losses.mean() if labels.ndim == 2 else losses.sum() / (targets != IGNORE_INDEX).sum().clamp(min=1)


def compute_loss(config: Any, logits: Tensor, labels: Tensor, sample_weight: Tensor | None = None) -> Tensor:
    """Compute the loss that `config.problem_type` selects in transformers.

    Without a `problem_type`, one output means regression, and multi-hot labels mean multi-label.
    Other labels of shape (B, C) are distributions, which transformers would treat as multi-label.
    """
    labels = labels.to(logits.device)
    if config.problem_type is None:
        # As in transformers, the type is stored: a later batch may have exactly one label per sample.
        if logits.shape[1] == 1:
            config.problem_type = "regression"
        elif labels.shape == logits.shape and _is_multi_hot(labels):
            config.problem_type = "multi_label_classification"
    if config.problem_type in (None, "single_label_classification"):
        return compute_classification_loss(
            logits, labels.squeeze(1) if labels.ndim == 2 else labels, sample_weight
        )

    is_regression = config.problem_type == "regression"
    loss_function = functional.mse_loss if is_regression else functional.binary_cross_entropy_with_logits
    targets = labels.float().reshape(-1, 1) if logits.shape[1] == 1 else labels.float()
    losses = loss_function(logits.float(), targets, reduction="none").mean(dim=1)
    return (losses if sample_weight is None else losses * sample_weight.float()).mean()


def _is_multi_hot(labels: Tensor) -> bool:
    return bool(((labels == 0) | (labels == 1)).all() and (labels.sum(dim=1) != 1).any())
