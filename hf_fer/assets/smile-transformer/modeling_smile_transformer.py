"""Smile Transformer: Swin Transformer with channel and spatial attention."""

from typing import Any

from timm.models.swin_transformer import SwinTransformer, SwinTransformerBlock
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from .cbam import CbamClassifier
from .configuration_smile_transformer import SmileTransformerConfig
from .headless import FerBackbone, FerFeatureExtractor


class CheckpointedSwinBlock(GradientCheckpointingLayer, SwinTransformerBlock):
    """timm's block with transformers' gradient checkpointing."""


class SmileTransformerForImageClassification(CbamClassifier):
    """The hidden states are the four stages' maps, each after its CBAM."""

    config_class = SmileTransformerConfig

    def build_backbone(self) -> nn.Module:
        config = self.config
        swin = SwinTransformer(
            img_size=config.crop_size,
            num_classes=0,
            embed_dim=config.embed_dim,
            depths=tuple(config.depths),
            num_heads=tuple(config.num_heads),
            window_size=config.window_size,
            mlp_ratio=config.mlp_ratio,
            drop_path_rate=config.drop_path_rate,
        )
        for layer in swin.layers:
            for block in layer.blocks:
                block.__class__ = CheckpointedSwinBlock  # timm's constructor takes no block class
        return swin

    def get_correct_attn_implementation(
        self, requested_attention: str | None, *args: Any, **kwargs: Any
    ) -> str:
        # As in timm, the default is eager: SDPA needs the position bias expanded to every window.
        return super().get_correct_attn_implementation(requested_attention or "eager", *args, **kwargs)

    def run_stage(self, stage: int, features: Tensor) -> Tensor:
        swin: SwinTransformer = self.backbone
        if stage == 1 and (size := self.config.crop_size) < self.config.image_size:
            start = (self.config.image_size - size) // 2
            features = features[..., start : start + size, start : start + size]
        # Each of timm's layers begins with the patch merging, so its output is the end of a stage.
        tokens = swin.patch_embed(features) if stage == 1 else features.permute(0, 2, 3, 1)
        return swin.layers[stage - 1](tokens)


class SmileTransformerModel(FerFeatureExtractor, SmileTransformerForImageClassification):
    config_class = SmileTransformerConfig


class SmileTransformerBackbone(FerBackbone, SmileTransformerForImageClassification):
    config_class = SmileTransformerConfig
