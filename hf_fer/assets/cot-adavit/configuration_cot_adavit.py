"""The settings of CoT_AdaptiveViT. The defaults are three stages of IR-50, CoT and timm's ViT-S."""

from collections.abc import Sequence

from .base import FerConfig

STRIDE = 8


class CotAdaVitConfig(FerConfig):
    """`use_cot` and `adaptive` enable the paper's two additions.

    `keep_target` is the fraction of tokens, averaged over the blocks, that training aims to keep.
    """

    model_type = "cot_adavit"

    image_size: int = 112
    ir_depths: Sequence[int] = (3, 4, 14)
    ir_widths: Sequence[int] = (64, 128, 256)
    use_cot: bool = True
    cot_softmax: str = "local"
    hidden_size: int = 384
    num_hidden_layers: int = 12
    num_attention_heads: int = 6
    intermediate_size: int = 1536
    qkv_bias: bool = True
    drop_path_rate: float = 0.0
    adaptive: bool = True
    keep_target: float = 0.7

    @property
    def num_patches(self) -> int:
        return (self.image_size // STRIDE) ** 2

    @property
    def stage_channels(self) -> dict[str, int]:
        channels = {f"stage{stage}": width for stage, width in enumerate(self.ir_widths, start=1)}
        return channels | ({"cot": self.ir_widths[-1]} if self.use_cot else {})

    def check(self) -> None:
        self.require_positive(
            "image_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"
        )
        self.require_per_stage(3, "ir_depths", "ir_widths")
        self.require(self.image_size % STRIDE == 0, f"image_size={self.image_size} is not a multiple of 8")
        self.require(
            not self.use_cot or self.ir_widths[-1] % 4 == 0,
            f"ir_widths[-1]={self.ir_widths[-1]} is not divisible by the 4 groups of the CoT block",
        )
        self.require(
            self.cot_softmax in ("local", "global"),
            f"cot_softmax={self.cot_softmax!r} is neither 'local' nor 'global'",
        )
        self.require(
            self.hidden_size % self.num_attention_heads == 0,
            f"num_attention_heads={self.num_attention_heads} does not divide hidden_size={self.hidden_size}",
        )
        self.require(0 <= self.drop_path_rate < 1, f"drop_path_rate={self.drop_path_rate} is not in [0, 1)")
        self.require(0 < self.keep_target <= 1, f"keep_target={self.keep_target} is not in (0, 1]")
