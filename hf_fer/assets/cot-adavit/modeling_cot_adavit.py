"""CoT_AdaptiveViT: IR-50, a contextual transformer block, and a ViT that learns how many tokens to keep."""

from torch import Tensor, nn

from .adaptive_vit import AdaptiveViT
from .base import Encoding, FerPreTrainedModel
from .configuration_cot_adavit import CotAdaVitConfig
from .cot import ContextualTransformer
from .headless import FerBackbone, FerFeatureExtractor
from .iresnet import IResNet
from .token_pruning import KeepRatios, compute_budget_penalty, compute_kept_counts


class CotAdaVitForImageClassification(FerPreTrainedModel):
    """The hidden states are the maps of IR-50's three stages and, with `use_cot`, the map after CoT."""

    config_class = CotAdaVitConfig
    _keep_in_fp32_modules_strict = ("keep_ratio",)

    def __init__(self, config: CotAdaVitConfig) -> None:
        super().__init__(config)
        channels = config.ir_widths[-1]
        self.backbone = IResNet(config.ir_depths, config.ir_widths)
        self.cot = ContextualTransformer(channels, config.cot_softmax) if config.use_cot else None
        self.projection = nn.Conv2d(channels, config.hidden_size, 1)
        self.vit = AdaptiveViT(config)
        self.pruning = KeepRatios(config.num_hidden_layers) if config.adaptive else None
        self.classifier = nn.Linear(config.hidden_size, config.num_labels)
        self.post_init()

    def get_added_modules(self) -> list[str]:
        return [name for name in ("cot", "projection", "pruning") if getattr(self, name) is not None]

    def kept_counts(self) -> list[int]:
        """Return the learned K of each block: how many patch tokens it keeps."""
        if self.pruning is None:
            return [self.config.num_patches] * self.config.num_hidden_layers
        return compute_kept_counts(self.pruning(), self.config.num_patches).tolist()

    def encode(self, pixel_values: Tensor) -> Encoding:
        maps = self.backbone(pixel_values)
        if self.cot is not None:
            maps.append(self.cot(maps[-1]))
        keep_fractions = None if self.pruning is None else self.pruning()
        tokens, kept = self.vit(self.projection(maps[-1]).flatten(2).transpose(1, 2), keep_fractions)
        penalty = None
        if self.training and keep_fractions is not None:
            penalty = compute_budget_penalty(keep_fractions, self.config.keep_target, self.progress)
        return Encoding(tokens[:, 0], tuple(maps), kept, penalty, tokens)


class CotAdaVitModel(FerFeatureExtractor, CotAdaVitForImageClassification):
    config_class = CotAdaVitConfig


class CotAdaVitBackbone(FerBackbone, CotAdaVitForImageClassification):
    config_class = CotAdaVitConfig
