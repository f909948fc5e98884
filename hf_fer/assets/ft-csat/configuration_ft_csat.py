"""The settings of FT-CSAT. The defaults are the paper's: CSWin-T with CBAM after stages 3 and 4."""

from collections.abc import Sequence

from .cbam import CbamConfig
from .cswin import compute_stage_grids


class FtCsatConfig(CbamConfig):
    """`stripe_widths` must divide the grids of stages 1 to 3. Stage 4 attends over its whole grid.

    If None, they are the largest such divisors up to the paper's 1, 2 and 7.
    """

    model_type = "ft_csat"

    embed_dim: int = 64
    depths: Sequence[int] = (1, 2, 21, 1)
    num_heads: Sequence[int] = (2, 4, 8, 16)
    stripe_widths: Sequence[int] | None = None
    cbam_stages: Sequence[int] = (3, 4)

    @property
    def stripes(self) -> Sequence[int]:
        """The stripe width in use in each stage."""
        return self.stripe_widths or [
            max(width for width in range(1, max_width + 1) if grid % width == 0)
            for grid, max_width in zip(compute_stage_grids(self.image_size), (1, 2, 7, 7), strict=True)
        ]

    def check(self) -> None:
        super().check()
        if self.stripe_widths is not None:
            self.require_per_stage(4, "stripe_widths")
        for index, grid in enumerate(compute_stage_grids(self.image_size)[:3]):
            self.require(
                grid % self.stripes[index] == 0,
                f"stripe_widths has {self.stripes[index]} for stage {index + 1}, which does not divide its "
                f"grid of {grid} at image_size={self.image_size}",
            )
            self.require(
                self.num_heads[index] % 2 == 0,
                f"num_heads has {self.num_heads[index]} for stage {index + 1}, whose two stripe directions "
                "need an even number",
            )
