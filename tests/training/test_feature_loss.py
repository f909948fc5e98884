"""Feature distillation."""

import numpy as np
import pytest
import torch

from hf_fer import HfFerError
from hf_fer.checkpoint import load_model
from hf_fer.training.feature_loss import compute_feature_loss
from hf_fer.training.recipe_loading import load_recipe
from hf_fer.training.run import train


@pytest.mark.parametrize("seed", range(5))
def test_compute_feature_loss_matches_least_squares(seed):
    generator = np.random.default_rng(seed)
    student = generator.normal(3, 2, (8, 4, 3, 3))
    teacher = generator.normal(-1, 1, (8, 6, 6, 6)) + student[:, :1].repeat(2, 2).repeat(2, 3) * seed / 8
    targets = teacher.reshape(8, 6, 3, 2, 3, 2).mean((3, 5)).transpose(0, 2, 3, 1).reshape(-1, 6)
    inputs = np.column_stack([student.transpose(0, 2, 3, 1).reshape(-1, 4), np.ones(72)])
    expected = np.linalg.lstsq(inputs, targets)[1].sum() / (72 * targets.var(0).sum())
    loss = compute_feature_loss(torch.from_numpy(student), torch.from_numpy(teacher))
    assert loss.item() == pytest.approx(expected, abs=1e-4)


def test_compute_feature_loss_is_finite_for_constant_maps():
    student = torch.zeros(2, 4, 3, 3, requires_grad=True)
    compute_feature_loss(student, torch.ones(2, 6, 3, 3)).backward()
    assert student.grad.isfinite().all()


def test_feature_pairs_bring_student_maps_closer_to_teacher(
    tiny_recipe, pattern_dataset, trained_run_directory, tmp_path
):
    pixel_values = torch.randn(32, 3, 16, 16, generator=torch.Generator().manual_seed(0))

    def compute_first_map(directory):
        return load_model(directory)[0](pixel_values, output_hidden_states=True).hidden_states[0]

    losses = []
    for pairs in ([], [(0, 0)]):
        distill = {"teachers": [str(trained_run_directory)], "feature_pairs": pairs}
        directory = tmp_path / str(len(pairs))
        train(
            tiny_recipe.apply_overrides({"distill": distill, "keep": "last"}),
            pattern_dataset,
            directory,
            seed=1,
        )
        assert load_recipe(directory / "recipe.yaml").distill.feature_pairs == pairs
        losses.append(compute_feature_loss(*map(compute_first_map, (directory, trained_run_directory))))
    assert losses[1] < 0.8 * losses[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"feature_pairs": [(2, 0)]}, "index 2, but the student has 2 hidden states"),
        ({"feature_pairs": [(0, -3)]}, "index -3, but the teacher has 2 hidden states"),
        ({"feature_pairs": [(0, 0)], "once": True}, "once must be false"),
        ({"feature_weight": 2}, "no effect without feature_pairs"),
    ],
)
def test_invalid_feature_settings_are_rejected(
    settings, message, tiny_recipe, pattern_dataset, trained_run_directory, tmp_path
):
    distill = {"teachers": [str(trained_run_directory)]} | settings
    with pytest.raises(HfFerError, match=message):
        train(tiny_recipe.apply_overrides({"distill": distill}), pattern_dataset, tmp_path)
