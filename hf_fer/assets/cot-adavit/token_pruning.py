"""Adaptive top-K: how many tokens each ViT block keeps, which ones, and how that number is learned.

A hard top-K gives K no gradient. So in training the dropped tokens stay and are masked out of attention,
with a mask whose value is hard and whose gradient is that of a soft threshold on each token's rank.
"""

import math

import torch
from torch import Tensor, nn

MIN_KEEP_RATIO = 0.5  # of the tokens that reach a block
MIN_KEPT_FRACTION = 0.1  # of all tokens
SOFT_THRESHOLD_WIDTH = 0.02  # the width of the soft threshold, as a fraction of all tokens
BUDGET_WEIGHT = 2.0
BUDGET_RAMP = 0.3  # the fraction of training over which the budget tightens


class KeepRatios(nn.Module):
    """One learned ratio per block: the fraction of its incoming tokens that it keeps."""

    def __init__(self, block_count: int) -> None:
        super().__init__()
        self.keep_ratio = nn.Parameter(torch.ones(block_count, dtype=torch.float32))

    def reset_parameters(self) -> None:
        nn.init.ones_(self.keep_ratio)

    def forward(self) -> Tensor:
        """Return the fraction (L,) of all tokens that is left after each block, in float64."""
        if not self.training:
            return self.keep_ratio.double().clamp(MIN_KEEP_RATIO, 1).cumprod(0)
        # A clamp inside the graph would zero the gradient of a ratio that a step has moved above 1.
        self.keep_ratio.data.clamp_(MIN_KEEP_RATIO, 1)
        # Through logarithms, because the backward pass of `cumprod` synchronizes with the GPU to find zeros.
        return self.keep_ratio.double().log().cumsum(0).exp()


def compute_kept_counts(keep_fractions: Tensor, token_count: int) -> Tensor:
    """Return how many of `token_count` patch tokens each fraction keeps, excluding the class token."""
    return (
        (token_count * keep_fractions.detach() + 0.5)
        .floor()
        .clamp(math.ceil(MIN_KEPT_FRACTION * token_count), token_count)
        .long()
    )


def compute_budget_penalty(keep_fractions: Tensor, target: float, progress: float) -> Tensor:
    """Pull the mean fraction towards `target`, gradually, so that the class token learns before it prunes."""
    budget = 1 - (1 - target) * min(1.0, progress / BUDGET_RAMP)
    return (BUDGET_WEIGHT * (keep_fractions.mean() - budget) ** 2).float()


def compute_token_scores(class_logits: Tensor) -> Tensor:
    """The class token's attention to each patch (B, N), from its logits (B, heads, 1 + N) over all tokens."""
    return class_logits.detach().softmax(-1).mean(1)[:, 1:]


def compute_straight_through_mask(scores: Tensor, keep_mask: Tensor, keep_fraction: Tensor) -> Tensor:
    """Return a 0/1 mask (B, N) of the top patches in `keep_mask`, differentiable in `keep_fraction`."""
    token_count = scores.shape[1]
    ranks = scores.masked_fill(~keep_mask, -1).argsort(dim=1, descending=True).argsort(dim=1).to(scores.dtype)
    soft = (
        (token_count * keep_fraction.to(scores.dtype) - ranks - 0.5) / (SOFT_THRESHOLD_WIDTH * token_count)
    ).sigmoid()
    return keep_mask * ((ranks < compute_kept_counts(keep_fraction, token_count)) + (soft - soft.detach()))


class MaskedSoftmax(nn.Module):
    """Softmax of `logits` (B, heads, T, T) over the keys whose `mask` (B, T) is 1, differentiable in both."""

    def forward(self, logits: Tensor, mask: Tensor | None = None) -> Tensor:
        if mask is None:
            return logits.softmax(-1)
        mask = mask[:, None, None, :]
        max_logits = logits.detach().masked_fill(mask == 0, -math.inf).amax(-1, keepdim=True)
        # The clamp affects only dropped keys, and keeps the gradient of their mask finite.
        weights = mask * (logits - max_logits).clamp(max=1).exp()
        return weights / weights.sum(-1, keepdim=True)
