"""Grad-CAM (Selvaraju et al., 2017), and the activations and token masks of CoT_AdaptiveViT."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from hf_fer import BUNDLED_MODEL
from hf_fer.checkpoint import load_model
from hf_fer.errors import HfFerError
from hf_fer.labels import normalize_label
from hf_fer.preprocess import FaceSpec, to_pixel_values
from hf_fer.zoo.metadata import list_labels

_CELL_PX = 32


@dataclass(frozen=True)
class Explanation:
    """Every map is a (rows, columns) array in [0, 1] that spans the full face crop."""

    label: str
    score: float
    heat: np.ndarray
    """Grad-CAM of `label`. All zero if no position has a positive attribution."""
    around_cot: tuple[np.ndarray, ...] = ()
    """The mean absolute activation before and after the CoT block, for a model that has one."""
    kept_tokens: tuple[np.ndarray, ...] = ()
    """For each block of a model that prunes tokens, true where it kept one."""


class Explainer:
    def __init__(self, model: Any, spec: FaceSpec) -> None:
        self.model, self.spec = model.eval(), spec
        self.labels = [normalize_label(name) for name in list_labels(model.config.id2label)]

    @classmethod
    def from_pretrained(cls, model: str | Path = BUNDLED_MODEL) -> Explainer:
        """Load a full model or an adapter, from a directory, a Hub id or a name from `hf-fer models`."""
        return cls(*load_model(model))

    def get_class_id(self, label: str) -> int:
        if normalize_label(label) not in self.labels:
            raise HfFerError(f"The model has no class `{label}`. Choose one of: {', '.join(self.labels)}.")
        return self.labels.index(normalize_label(label))

    def explain(self, face: Image.Image, label: str | None = None) -> Explanation:
        """Explain `label`, by default the predicted class, for the crop `face`."""
        pixels = torch.from_numpy(to_pixel_values([face.convert("RGB")], self.spec)).to(self.model.device)
        with torch.enable_grad():
            # The input requires a gradient, because the weights may all be frozen.
            output = self.model(pixel_values=pixels.requires_grad_(), output_hidden_states=True)
            logits = output.logits[0].float()
            target = int(logits.argmax()) if label is None else self.get_class_id(label)
            stage_count = getattr(self.model.config, "grad_cam_stage", None)
            states = (output.hidden_states or ())[:stage_count]
            heat = _compute_grad_cam(logits[target], states, pool_gradients=stage_count is None)
        if (crop_fraction := getattr(self.model.config, "center_crop", 1)) < 1:
            heat = _pad_center_crop(heat, crop_fraction)
        around_cot = output.hidden_states[-2:] if getattr(self.model.config, "use_cot", False) else ()
        return Explanation(
            self.labels[target],
            logits.softmax(0)[target].item(),
            heat,
            tuple(_normalize_min_max(_to_feature_map(state).abs().mean(0)) for state in around_cot),
            tuple(
                np.isin(np.arange(heat.size), positions[0].cpu()).reshape(heat.shape)
                for positions in getattr(output, "kept_tokens", None) or ()
            ),
        )


def _compute_grad_cam(
    logit: torch.Tensor, hidden_states: tuple[torch.Tensor, ...], pool_gradients: bool
) -> np.ndarray:
    """Without `pool_gradients`, this is HiResCAM (Draelos and Carin, 2020).

    The two are equal for a map that enters average pooling. At an earlier stage, the pooled gradient can
    be negative at every position, which leaves the map empty.
    """
    # hf-fer models compute the logits from the last state. A stock ViT reads only its class token.
    for state in reversed(hidden_states):
        (gradient,) = torch.autograd.grad(logit, state, retain_graph=True, allow_unused=True)
        if gradient is not None and (state.ndim == 4 or _to_feature_map(gradient).any()):
            weights = _to_feature_map(gradient)
            if pool_gradients:
                weights = weights.mean((1, 2), keepdim=True)
            heat = (weights * _to_feature_map(state)).sum(0).relu()
            return (heat / heat.max().clamp_min(1e-12)).cpu().numpy()
    raise HfFerError(
        "Grad-CAM needs a spatial hidden state with a nonzero gradient, but this model returns none. "
        "The four hf-fer architectures and transformers' ViT, Swin and ResNet are supported."
    )


def _pad_center_crop(heat: np.ndarray, crop_fraction: float) -> np.ndarray:
    """Upsample `heat`, which spans the central `crop_fraction` of the input, and pad it to the full input."""
    size = _CELL_PX * len(heat)
    upsampled = np.asarray(Image.fromarray(heat).resize((size, size), Image.Resampling.BILINEAR))
    return np.pad(upsampled / max(upsampled.max(), 1e-12), round(size * (1 / crop_fraction - 1) / 2))


def _to_feature_map(state: torch.Tensor) -> torch.Tensor:
    """Convert a (1, C, H, W) map or (1, N, C) tokens to (C, H, W), dropping any leading class token."""
    state = state[0].detach().float()
    if state.ndim == 3:
        return state
    side = math.isqrt(len(state))
    return state[-side * side :].T.reshape(-1, side, side)


def _normalize_min_max(values: torch.Tensor) -> np.ndarray:
    values = values - values.min()
    return (values / values.max().clamp_min(1e-12)).cpu().numpy()
