"""A Vision Transformer over embedded tokens, with token pruning. Attributes have timm's names."""

import math

import torch
from timm.layers import DropPath, Mlp
from torch import Tensor, nn
from torch.nn import functional
from transformers.modeling_layers import GradientCheckpointingLayer

from .configuration_cot_adavit import CotAdaVitConfig
from .token_pruning import (
    MaskedSoftmax,
    compute_kept_counts,
    compute_straight_through_mask,
    compute_token_scores,
)

NORM_EPS = 1e-6


def _gather_tokens(tokens: Tensor, rows: Tensor) -> Tensor:
    """Select the `rows` (B, K) of each sample's `tokens` (B, T, C)."""
    # One flat row index: ONNX Runtime copies these many times faster than `gather`'s elements.
    starts = torch.arange(rows.shape[0], device=rows.device)[:, None] * int(tokens.shape[1])
    return functional.embedding(rows + starts, tokens.reshape(-1, int(tokens.shape[2])))


class AdaptiveBlock(GradientCheckpointingLayer):
    """A pre-norm block that drops tokens after `qkv`, before its own attention is applied."""

    def __init__(self, config: CotAdaVitConfig, drop_path: float) -> None:
        super().__init__()
        self.width, self.heads = config.hidden_size, config.num_attention_heads
        self.scale = (self.width // self.heads) ** -0.5
        self.norm1 = nn.LayerNorm(self.width, eps=NORM_EPS)
        self.attn = nn.ModuleDict(
            {
                "qkv": nn.Linear(self.width, 3 * self.width, bias=config.qkv_bias),
                "proj": nn.Linear(self.width, self.width),
            }
        )
        self.norm2 = nn.LayerNorm(self.width, eps=NORM_EPS)
        self.mlp = Mlp(self.width, config.intermediate_size)
        self.drop_path = DropPath(drop_path)
        self.fused_attn, self.softmax = True, MaskedSoftmax()

    def forward(self, tokens: Tensor, selection: Tensor, limit: Tensor | int) -> tuple[Tensor, Tensor]:
        """Call `forward_masked` if `limit` is a fraction (a tensor), and otherwise `forward_pruned`."""
        if isinstance(limit, Tensor):
            return self.forward_masked(tokens, selection, limit)
        return self.forward_pruned(tokens, selection, limit)

    def forward_pruned(self, tokens: Tensor, positions: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Keep the class token and `count` patches of `tokens` (B, 1 + N, C) and `positions` (B, N)."""
        qkv = self.attn["qkv"](self.norm1(tokens))
        if count < int(positions.shape[1]):
            query, key = (
                self._project_heads(qkv[:, :1, : self.width]),
                self._project_heads(qkv[..., self.width : -self.width]),
            )
            scores = compute_token_scores(self._compute_logits(query, key)[:, :, 0])
            kept = scores.topk(count, dim=1).indices  # (B, K)
            rows = torch.cat([torch.zeros_like(kept[:, :1]), kept + 1], dim=1)
            tokens, qkv, positions = (
                _gather_tokens(tokens, rows),
                _gather_tokens(qkv, rows),
                positions.gather(1, kept),
            )
        query, key, value = map(self._project_heads, qkv.split(self.width, dim=-1))
        if self.fused_attn:
            attended = functional.scaled_dot_product_attention(query, key, value)
        else:
            attended = self.softmax(self._compute_logits(query, key)).to(value.dtype) @ value
        return self._apply_residuals(tokens, attended), positions

    def forward_masked(
        self, tokens: Tensor, keep_mask: Tensor, keep_fraction: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Like `forward_pruned`, but mask the dropped tokens and return the new `keep_mask` (B, N)."""
        query, key, value = map(
            self._project_heads, self.attn["qkv"](self.norm1(tokens)).split(self.width, dim=-1)
        )
        logits = self._compute_logits(query, key)  # (B, heads, 1 + N, 1 + N)
        drop_mask = functional.pad(~keep_mask, (1, 0))[:, None]
        mask = compute_straight_through_mask(
            compute_token_scores(logits[:, :, 0].masked_fill(drop_mask, -math.inf)), keep_mask, keep_fraction
        )
        attention = self.softmax(logits, functional.pad(mask, (1, 0), value=1.0))
        return self._apply_residuals(tokens, attention.to(value.dtype) @ value), mask > 0

    def _project_heads(self, tokens: Tensor) -> Tensor:  # (B, heads, T, C / heads)
        return tokens.reshape(-1, int(tokens.shape[1]), self.heads, self.width // self.heads).transpose(1, 2)

    def _compute_logits(self, query: Tensor, key: Tensor) -> Tensor:
        """Scaled attention logits in at least float32, also under autocast."""
        logits = (query * self.scale) @ key.transpose(2, 3)
        return logits.to(torch.promote_types(logits.dtype, torch.float32))

    def _apply_residuals(self, tokens: Tensor, attended: Tensor) -> Tensor:
        attended = attended.transpose(1, 2).reshape(-1, int(tokens.shape[1]), self.width)
        tokens = tokens + self.drop_path(self.attn["proj"](attended))
        return tokens + self.drop_path(self.mlp(self.norm2(tokens)))


class AdaptiveViT(nn.Module):
    def __init__(self, config: CotAdaVitConfig) -> None:
        super().__init__()
        self.patches, depth = config.num_patches, config.num_hidden_layers
        self.cls_token = nn.Parameter(torch.empty(1, 1, config.hidden_size))
        self.pos_embed = nn.Parameter(torch.empty(1, 1 + self.patches, config.hidden_size))
        self.blocks = nn.ModuleList(
            AdaptiveBlock(config, config.drop_path_rate * index / max(1, depth - 1)) for index in range(depth)
        )
        self.norm = nn.LayerNorm(config.hidden_size, eps=NORM_EPS)

    def reset_parameters(self) -> None:
        nn.init.normal_(self.cls_token, std=0.02)
        nn.init.normal_(self.pos_embed, std=0.02)

    def forward(
        self, patches: Tensor, keep_fractions: Tensor | None
    ) -> tuple[Tensor, tuple[Tensor, ...] | None]:
        """Encode `patches` (B, N, C) as tokens (B, T, C), of which the first is the class token.

        Block l keeps `keep_fractions[l]` of the patches. In train mode dropped tokens stay in the result.
        In eval mode with `keep_fractions`, also return the positions (B, K) that each block kept.
        """
        batch = patches.shape[0]
        tokens = torch.cat([self.cls_token.expand(batch, -1, -1), patches], dim=1) + self.pos_embed

        if self.training and keep_fractions is not None:
            keep_mask = torch.ones_like(patches[..., 0], dtype=torch.bool)
            for block, keep_fraction in zip(self.blocks, keep_fractions, strict=True):
                tokens, keep_mask = block(tokens, keep_mask, keep_fraction)
            return self.norm(tokens), None

        # Python integers, so that every token axis of an exported graph is static.
        counts = (
            [self.patches] * len(self.blocks)
            if keep_fractions is None
            else compute_kept_counts(keep_fractions, self.patches).tolist()
        )
        positions, kept = torch.arange(self.patches, device=tokens.device).expand(batch, -1), []
        for block, count in zip(self.blocks, counts, strict=True):
            tokens, positions = block(tokens, positions, count)
            kept.append(positions)
        return self.norm(tokens), None if keep_fractions is None else tuple(kept)
