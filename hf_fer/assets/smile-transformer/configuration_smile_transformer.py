"""The settings of Smile Transformer. The defaults are the paper's: Swin-T with CBAM after stage 2."""

from collections.abc import Collection, Sequence
from typing import Any, ClassVar

from .cbam import CbamConfig

SMILE_GROUPS = {
    "positive": ["guffaw", "laugh", "beaming_smile"],
    "neutral": ["qualifier_smile", "polite_smile"],
    "negative": ["contempt_smile"],
}


def select_label_groups(
    labels: Collection[str], groups: dict[str, list[str]] | None
) -> dict[str, list[str]] | None:
    """Return `groups`, or else `SMILE_GROUPS`, if it covers exactly `labels`; otherwise None."""
    for candidate in (groups or {}, SMILE_GROUPS):
        if {name for names in candidate.values() for name in names} == set(labels):
            return {group: list(names) for group, names in candidate.items()}
    return None


class SmileTransformerConfig(CbamConfig):
    """A saved model is tied to `image_size` and `window_size`, which shape its position bias tables.

    `center_crop` is the fraction of the side length that the backbone sees; the paper has 224 / 256.
    `label_groups` maps a group to its classes. It defaults to the paper's three for the six smiles.
    """

    model_type = "smile_transformer"
    default_labels: ClassVar[tuple[str, ...]] = tuple(
        name for names in SMILE_GROUPS.values() for name in names
    )

    embed_dim: int = 96
    depths: Sequence[int] = (2, 2, 6, 2)
    num_heads: Sequence[int] = (3, 6, 12, 24)
    window_size: int = 7
    center_crop: float = 1.0
    cbam_stages: Sequence[int] = (2,)
    label_groups: dict[str, list[str]] | None = None

    @property
    def crop_size(self) -> int:
        return round(self.image_size * self.center_crop)

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        self.label_groups = self.label_groups or select_label_groups(self.id2label.values(), None)

    def check(self) -> None:
        super().check()
        self.require_positive("window_size")
        grouped_labels = {name for names in (self.label_groups or {}).values() for name in names}
        unknown_labels = sorted(grouped_labels - set(self.id2label.values()))
        self.require(
            not unknown_labels, f"label_groups names {unknown_labels}, which are not among the labels"
        )
        self.require(0 < self.center_crop <= 1, f"center_crop={self.center_crop} is not in (0, 1]")
        self.require(
            self.crop_size >= 32 and self.crop_size % 4 == 0,
            f"image_size={self.image_size} with center_crop={self.center_crop} gives {self.crop_size} px; "
            "expected a multiple of 4 that is at least 32, the backbone's stride",
        )
