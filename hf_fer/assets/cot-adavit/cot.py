"""The contextual transformer block (Li et al., arXiv:2107.12292), as CoT_AdaptiveViT's equation has it."""

from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional

KERNEL_SIZE = 3


class ContextualTransformer(nn.Module):
    """Static context from a grouped convolution, plus dynamic context from attention.

    The paper specifies no axis for its softmax. `local` takes it over each position's 3x3 neighbors and sums
    their values. `global` takes it over all positions, as a popular simplification does, and mixes none.
    """

    def __init__(self, channels: int, softmax: str = "local") -> None:
        super().__init__()
        self.softmax = softmax
        self.key = nn.Sequential(
            nn.Conv2d(channels, channels, KERNEL_SIZE, padding=KERNEL_SIZE // 2, groups=4, bias=False),
            nn.BatchNorm2d(channels),
            nn.ReLU(),
        )
        self.value = nn.Sequential(nn.Conv2d(channels, channels, 1, bias=False), nn.BatchNorm2d(channels))
        self.attention = nn.Sequential(
            nn.Conv2d(2 * channels, channels // 2, 1, bias=False),
            nn.BatchNorm2d(channels // 2),
            nn.ReLU(),
            nn.Conv2d(channels // 2, KERNEL_SIZE**2 * channels, 1),
        )

    def forward(self, features: Tensor) -> Tensor:  # (B, C, H, W)
        channels, height, width = map(int, features.shape[1:])
        static, values = self.key(features), self.value(features)
        scores = self.attention(torch.cat([static, features], dim=1))
        scores = scores.reshape(-1, channels, KERNEL_SIZE**2, height, width)
        if self.softmax == "global":
            weights = scores.mean(2).flatten(2).softmax(-1).reshape(-1, channels, height, width)
            return static + weights * values
        padded = functional.pad(values, [KERNEL_SIZE // 2] * 4)
        offsets = product(range(KERNEL_SIZE), repeat=2)
        neighbors = torch.stack([padded[..., y : y + height, x : x + width] for y, x in offsets], dim=2)
        return static + (scores.softmax(2) * neighbors).sum(2)
