"""FT-CSAT: CSWin Transformer with channel and spatial attention. SSF is added as a PEFT adapter."""

from torch import Tensor, nn

from .cbam import CbamClassifier
from .configuration_ft_csat import FtCsatConfig
from .cswin import CSWin
from .headless import FerBackbone, FerFeatureExtractor


class FtCsatForImageClassification(CbamClassifier):
    """The hidden states are the four stages' maps, each after its CBAM."""

    config_class = FtCsatConfig

    def build_backbone(self) -> nn.Module:
        config = self.config
        return CSWin(
            config.image_size,
            config.widths,
            config.depths,
            config.num_heads,
            config.stripes,
            config.mlp_ratio,
            config.drop_path_rate,
        )

    def run_stage(self, stage: int, features: Tensor) -> Tensor:
        return self.backbone(stage, features)


class FtCsatModel(FerFeatureExtractor, FtCsatForImageClassification):
    config_class = FtCsatConfig


class FtCsatBackbone(FerBackbone, FtCsatForImageClassification):
    config_class = FtCsatConfig
