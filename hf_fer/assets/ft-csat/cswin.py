"""CSWin Transformer (Dong et al., arXiv:2107.00652). Attributes carry the official checkpoint's names."""

from collections.abc import Sequence
from itertools import islice

import torch
from timm.layers import DropPath, Mlp
from torch import Tensor, nn
from torch.nn import functional
from transformers.modeling_layers import GradientCheckpointingLayer


def compute_stage_grids(image_size: int) -> list[int]:
    """Return the side length of each stage's token grid."""
    return [-(-image_size // (4 * 2**index)) for index in range(4)]


class StripeAttention(nn.Module):
    """Self-attention inside windows of `rows` x `columns`, with locally enhanced positional encoding."""

    def __init__(self, channels: int, heads: int, grid: int, rows: int, columns: int) -> None:
        super().__init__()
        self.channels, self.heads, self.grid, self.rows, self.columns = channels, heads, grid, rows, columns
        self.get_v = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
        self.fused_attn, self.softmax = True, nn.Softmax(dim=-1)

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:  # each (B, g, g, C)
        query, key, value = self._to_windows(query), self._to_windows(key), self._to_windows(value)
        # Each window is padded with zeros on its own, as the official weights expect.
        position = self.get_v(value.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        query, key, value = self._to_heads(query), self._to_heads(key), self._to_heads(value)
        # On a CPU the fused kernel trains five times slower in bfloat16.
        if self.fused_attn and not (self.training and query.is_cpu and query.dtype == torch.bfloat16):
            attended = functional.scaled_dot_product_attention(query, key, value)
        else:
            scale = (self.channels // self.heads) ** -0.5
            attended = self.softmax(query * scale @ key.transpose(2, 3)) @ value
        windows = attended.transpose(1, 2).reshape(-1, self.rows, self.columns, self.channels) + position
        return self._to_grid(windows)

    def _to_windows(self, tokens: Tensor) -> Tensor:  # (B * windows, rows, columns, C)
        if self.columns < self.grid:  # horizontal stripes are in order already
            tokens = tokens.reshape(-1, self.rows, self.grid // self.columns, self.columns, self.channels)
            tokens = tokens.transpose(1, 2)
        return tokens.reshape(-1, self.rows, self.columns, self.channels)

    def _to_grid(self, windows: Tensor) -> Tensor:  # (B, g, g, C)
        if self.columns < self.grid:
            windows = windows.reshape(-1, self.grid // self.columns, self.rows, self.columns, self.channels)
            windows = windows.transpose(1, 2)
        return windows.reshape(-1, self.grid, self.grid, self.channels)

    def _to_heads(self, windows: Tensor) -> Tensor:  # (B * windows, heads, rows * columns, C / heads)
        tokens = windows.reshape(-1, self.rows * self.columns, self.heads, self.channels // self.heads)
        return tokens.transpose(1, 2)


class CSWinBlock(GradientCheckpointingLayer):
    """Half of the heads attend in vertical stripes, half in horizontal ones; with no width, all globally."""

    def __init__(
        self, channels: int, heads: int, grid: int, width: int | None, mlp_ratio: float, drop_path: float
    ) -> None:
        super().__init__()
        windows = [(grid, grid)] if width is None else [(grid, width), (width, grid)]
        self.branch_channels = channels // len(windows)
        self.norm1 = nn.LayerNorm(channels)
        self.qkv = nn.Linear(channels, 3 * channels)
        self.attns = nn.ModuleList(
            StripeAttention(self.branch_channels, heads // len(windows), grid, *window) for window in windows
        )
        self.proj = nn.Linear(channels, channels)
        self.norm2 = nn.LayerNorm(channels)
        self.mlp = Mlp(channels, int(channels * mlp_ratio))
        self.drop_path = DropPath(drop_path)

    def forward(self, tokens: Tensor) -> Tensor:  # (B, g, g, C)
        parts = self.qkv(self.norm1(tokens)).split(self.branch_channels, dim=-1)  # queries, keys, values
        branches = [attend(*parts[index :: len(self.attns)]) for index, attend in enumerate(self.attns)]
        tokens = tokens + self.drop_path(self.proj(torch.cat(branches, dim=-1)))
        return tokens + self.drop_path(self.mlp(self.norm2(tokens)))


class ChannelsLast(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return features.permute(0, 2, 3, 1)


class Merge(nn.Module):
    """Halve the grid and double the channels: (B, C, H, W) to (B, H/2, W/2, 2C)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, 2 * channels, 3, stride=2, padding=1)
        self.norm = nn.LayerNorm(2 * channels)

    def forward(self, features: Tensor) -> Tensor:
        return self.norm(self.conv(features).permute(0, 2, 3, 1))


class CSWin(nn.Module):
    """The four stages and the final norm. No weight's shape depends on `image_size` or `stripe_widths`."""

    def __init__(
        self,
        image_size: int,
        widths: Sequence[int],
        depths: Sequence[int],
        num_heads: Sequence[int],
        stripe_widths: Sequence[int],
        mlp_ratio: float,
        drop_path_rate: float,
    ) -> None:
        super().__init__()
        self.stage1_conv_embed = nn.Sequential(
            nn.Conv2d(3, widths[0], 7, stride=4, padding=2), ChannelsLast(), nn.LayerNorm(widths[0])
        )
        drop_paths = (drop_path_rate * index / (sum(depths) - 1) for index in range(sum(depths)))
        stripes = [*stripe_widths[:3], None]
        for index, grid in enumerate(compute_stage_grids(image_size)):
            if index:
                self.add_module(f"merge{index}", Merge(widths[index - 1]))
            blocks = (
                CSWinBlock(widths[index], num_heads[index], grid, stripes[index], mlp_ratio, drop_path)
                for drop_path in islice(drop_paths, depths[index])
            )
            self.add_module(f"stage{index + 1}", nn.Sequential(*blocks))
        self.norm = nn.LayerNorm(widths[-1])

    def forward(self, stage: int, features: Tensor) -> Tensor:
        """Run one stage, counted from 1: (B, C, H, W) to (B, H', W', C')."""
        embed = self.stage1_conv_embed if stage == 1 else self.get_submodule(f"merge{stage - 1}")
        return self.get_submodule(f"stage{stage}")(embed(features))
