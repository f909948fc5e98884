"""The improved ResNet of ArcFace (Deng et al., arXiv:1801.07698), under face.evoLVe's checkpoint names."""

from collections.abc import Sequence
from itertools import accumulate

from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer


class PReLU(nn.PReLU):
    """PReLU for feature maps (B, C, H, W). On a CPU, torch's kernel trains six times slower."""

    def forward(self, input: Tensor) -> Tensor:
        if self.training and input.is_cpu:
            return input.relu().lerp(input, self.weight.to(input.dtype)[:, None, None])
        return super().forward(input)


class IRUnit(GradientCheckpointingLayer):
    def __init__(self, channels_in: int, channels: int, stride: int) -> None:
        super().__init__()
        self.shortcut_layer: nn.Module
        if channels_in != channels:
            self.shortcut_layer = nn.Sequential(
                nn.Conv2d(channels_in, channels, 1, stride, bias=False), nn.BatchNorm2d(channels)
            )
        else:
            self.shortcut_layer = nn.Identity() if stride == 1 else nn.MaxPool2d(1, stride)  # subsamples
        self.res_layer = nn.Sequential(
            nn.BatchNorm2d(channels_in),
            nn.Conv2d(channels_in, channels, 3, padding=1, bias=False),
            PReLU(channels),
            nn.Conv2d(channels, channels, 3, stride, padding=1, bias=False),
            nn.BatchNorm2d(channels),
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.res_layer(features) + self.shortcut_layer(features)


class IResNet(nn.Module):
    """Stages of `depths` units with `widths` channels. Every stage, the first included, halves the map."""

    def __init__(self, depths: Sequence[int], widths: Sequence[int]) -> None:
        super().__init__()
        self.stage_ends = set(accumulate(depths))
        self.input_layer = nn.Sequential(
            nn.Conv2d(3, widths[0], 3, padding=1, bias=False), nn.BatchNorm2d(widths[0]), PReLU(widths[0])
        )
        self.body = nn.Sequential()
        for depth, width_in, width in zip(depths, [widths[0], *widths[:-1]], widths, strict=True):
            self.body.append(IRUnit(width_in, width, stride=2))
            self.body.extend(IRUnit(width, width, stride=1) for _ in range(depth - 1))

    def forward(self, pixel_values: Tensor) -> list[Tensor]:
        """Return the feature map (B, C, H, W) at the end of each stage."""
        features, maps = self.input_layer(pixel_values), []
        for count, unit in enumerate(self.body, start=1):
            features = unit(features)
            if count in self.stage_ends:
                maps.append(features)
        return maps
