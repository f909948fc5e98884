"""Feature distillation: how much of a teacher's feature maps a student's maps fail to predict linearly."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from hf_fer.errors import HfFerError

_RIDGE = 1e-3  # relative to the mean variance of the student's channels


def select_feature_maps(
    hidden_states: Sequence[Tensor] | None, indices: Sequence[int], role: str
) -> list[Tensor]:
    """Return the (B, C, H, W) maps at `indices`. `role` names the model in an error."""
    hidden_states = hidden_states or ()
    for index in indices:
        if not -len(hidden_states) <= index < len(hidden_states):
            raise HfFerError(
                f"distill.feature_pairs has the index {index}, "
                f"but the {role} has {len(hidden_states)} hidden states."
            )
        if hidden_states[index].ndim != 4:
            raise HfFerError(
                f"distill.feature_pairs needs (batch, channels, height, width) maps, but hidden state "
                f"{index} of the {role} has the shape {tuple(hidden_states[index].shape)}."
            )
    return [hidden_states[index] for index in indices]


def compute_feature_loss(student_maps: Tensor, teacher_maps: Tensor) -> Tensor:
    """Return the fraction of the teacher's variance that a ridge regression on the student leaves, 1 - R².

    Both (B, C, H, W) maps are pooled to the smaller grid, and each position is a sample. The regression is
    solved for each batch, so unlike FitNets' regressor (Romero et al., 2015) it has no parameters.
    """
    grid = (
        min(student_maps.shape[2], teacher_maps.shape[2]),
        min(student_maps.shape[3], teacher_maps.shape[3]),
    )
    inputs, targets = (_to_centered_rows(maps, grid) for maps in (student_maps, teacher_maps))
    with torch.no_grad():
        covariance = inputs.T @ inputs
        covariance.diagonal().add_(_RIDGE * covariance.diagonal().mean() + 1e-12)
        coefficients = torch.linalg.solve_ex(covariance, inputs.T @ targets).result  # no host sync
    return functional.mse_loss(inputs @ coefficients, targets) / targets.square().mean().clamp(min=1e-12)


def _to_centered_rows(maps: Tensor, grid: tuple[int, int]) -> Tensor:
    if maps.shape[2:] != grid:
        maps = functional.adaptive_avg_pool2d(maps, grid)
    rows = maps.float().permute(0, 2, 3, 1).flatten(0, 2)
    return rows - rows.mean(dim=0)
