"""The convolutional block attention module (Woo et al., arXiv:1807.06521), and a backbone with it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .base import Encoding, FerConfig, FerPreTrainedModel, mark_zero_init

STAGES = (1, 2, 3, 4)


class CBAM(nn.Module):
    """A channel gate, then a spatial gate.

    A newly initialized module multiplies by the constant 0.25, which the next LayerNorm removes, so
    inserting it leaves a pretrained backbone as it was.
    """

    def __init__(self, channels: int, reduction: int = 16, kernel_size: int = 7) -> None:
        super().__init__()
        hidden_channels = max(1, channels // reduction)
        self.channel_gate = nn.Sequential(
            nn.Conv2d(channels, hidden_channels, 1, bias=False),
            nn.ReLU(),
            mark_zero_init(nn.Conv2d(hidden_channels, channels, 1, bias=False)),
        )
        self.spatial_gate = nn.Sequential(
            nn.Conv2d(2, 1, kernel_size, padding=kernel_size // 2, bias=False),
            mark_zero_init(nn.BatchNorm2d(1)),
        )

    def forward(self, features: Tensor) -> Tensor:  # (B, C, H, W)
        mean, maximum = features.mean((2, 3), keepdim=True), features.amax((2, 3), keepdim=True)
        features = features * (self.channel_gate(mean) + self.channel_gate(maximum)).sigmoid()
        summary = torch.cat([features.mean(1, keepdim=True), features.amax(1, keepdim=True)], dim=1)
        return features * self.spatial_gate(summary).sigmoid()


class CbamConfig(FerConfig):
    """The settings of a four-stage backbone with CBAM after the stages in `cbam_stages`, counted from 1.

    `grad_cam_stage` is the stage that explanations use. At a small `image_size`, the last has too few cells.
    """

    embed_dim: int = 64
    depths: Sequence[int] = ()
    num_heads: Sequence[int] = ()
    mlp_ratio: float = 4.0
    drop_path_rate: float = 0.1
    cbam_stages: Sequence[int] = ()
    cbam_reduction: int = 16
    cbam_kernel_size: int = 7
    grad_cam_stage: int = 4

    @property
    def widths(self) -> list[int]:
        """The channels of each stage."""
        return [self.embed_dim * 2**index for index in range(4)]

    @property
    def stage_channels(self) -> dict[str, int]:
        return {f"stage{stage}": width for stage, width in zip(STAGES, self.widths, strict=True)}

    def check(self) -> None:
        self.require_positive("image_size", "embed_dim", "mlp_ratio", "cbam_reduction", "cbam_kernel_size")
        self.require_per_stage(4, "depths", "num_heads")
        self.require(self.image_size % 4 == 0, f"image_size={self.image_size} is not a multiple of 4")
        self.require(0 <= self.drop_path_rate < 1, f"drop_path_rate={self.drop_path_rate} is not in [0, 1)")
        self.require(self.cbam_kernel_size % 2 == 1, f"cbam_kernel_size={self.cbam_kernel_size} is not odd")
        self.require(
            isinstance(self.cbam_stages, Sequence) and all(stage in STAGES for stage in self.cbam_stages),
            f"cbam_stages={self.cbam_stages!r} is not a list of stages from 1 to 4",
        )
        self.require(self.grad_cam_stage in STAGES, f"grad_cam_stage={self.grad_cam_stage!r} is not 1 to 4")
        for stage, width, heads in zip(STAGES, self.widths, self.num_heads, strict=True):
            self.require(
                width % heads == 0, f"num_heads={heads} does not divide the {width} channels of stage {stage}"
            )


class CbamClassifier(FerPreTrainedModel):
    """Four stages with CBAM after the chosen ones, average pooling and a Linear."""

    def __init__(self, config: CbamConfig) -> None:
        super().__init__(config)
        self.backbone = self.build_backbone()
        self.cbam = nn.ModuleDict(
            {
                f"after{stage}": CBAM(width, config.cbam_reduction, config.cbam_kernel_size)
                for stage, width in zip(STAGES, config.widths, strict=True)
                if stage in config.cbam_stages
            }
        )
        self.classifier = nn.Linear(config.widths[-1], config.num_labels)
        self.post_init()

    def build_backbone(self) -> nn.Module:
        """A module with a final LayerNorm called `norm`."""
        raise NotImplementedError

    def run_stage(self, stage: int, features: Tensor) -> Tensor:
        """Map the image or the previous stage's output (B, C, H, W) to tokens (B, H, W, C)."""
        raise NotImplementedError

    def get_added_modules(self) -> list[str]:
        return [f"cbam.{name}" for name in self.cbam]

    def encode(self, pixel_values: Tensor) -> Encoding:
        features, maps = pixel_values, []
        for stage in STAGES:
            tokens = self.run_stage(stage, features)
            if stage == STAGES[-1]:
                # After CBAM this norm would cancel the spatial gate, which is one factor per token.
                tokens = self.backbone.norm(tokens)  # type: ignore[operator]
            features = tokens.permute(0, 3, 1, 2)
            if f"after{stage}" in self.cbam:
                features = self.cbam[f"after{stage}"](features)
            maps.append(features)
        return Encoding(features.mean((2, 3)), tuple(maps))
