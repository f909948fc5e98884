"""Every bundled expression model is complete, current and loadable."""

import json
import re
import shutil

import numpy as np
import pytest
import torch
from transformers import AutoModelForImageClassification

import hf_fer.models  # noqa: F401
from hf_fer import SAMPLE_PHOTO, Recognizer, get_model_directory
from hf_fer.evaluation.gradcam import Explainer
from hf_fer.hub.cards import render_model_card
from hf_fer.inference.media import read_image
from hf_fer.labels import EXPRESSIONS
from hf_fer.preprocess import to_pixel_values
from hf_fer.training.recipe_loading import load_recipe
from hf_fer.zoo.registry import ASSETS_DIRECTORY, list_bundled_models

MODELS = [model for model in list_bundled_models() if model.task == "expression"]
FULL_MODEL_NAMES = [model.name for model in MODELS if (model.directory / "model.safetensors").is_file()]


@pytest.mark.parametrize("name", FULL_MODEL_NAMES)
def test_onnx_file_matches_float32_transformers_model(name, tmp_path):
    # A copy is checked against the digests in its ONNX file; the original is exempt.
    directory = shutil.copytree(get_model_directory(name), tmp_path / "copy")
    assert (directory / "model.safetensors").stat().st_size <= 12e6
    recognizer = Recognizer.from_pretrained(directory)
    assert (recognizer.runtime, recognizer.labels) == ("onnx", EXPRESSIONS)
    crop = read_image(SAMPLE_PHOTO).crop((170, 65, 280, 175))
    [face] = recognizer.classify([crop])
    assert (face.label, face.uncertain) == ("happiness", False)

    model = AutoModelForImageClassification.from_pretrained(directory)
    assert {parameter.dtype for parameter in model.parameters()} == {torch.float32}
    logits = model(torch.from_numpy(to_pixel_values([crop], recognizer.spec))).logits
    np.testing.assert_allclose(list(face.probabilities.values()), logits.softmax(1)[0].detach(), atol=0.02)


@pytest.mark.parametrize("name", FULL_MODEL_NAMES)
def test_explanation_is_localized(name):
    heat = Explainer.from_pretrained(name).explain(read_image(SAMPLE_PHOTO).crop((170, 65, 280, 175))).heat
    assert heat.shape == (6, 6) and heat.max() == 1 and heat.mean() < 0.5


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.name)
def test_card_is_current_and_no_file_has_a_local_path(model):
    assert (model.directory / "README.md").read_text(encoding="utf-8") == render_model_card(model.directory)
    for path in model.directory.glob("*.*"):
        assert not re.search(rb"/(tmp|home|root|work)/\w", path.read_bytes()), path


@pytest.mark.parametrize("name", FULL_MODEL_NAMES)
def test_packaged_recipe_matches_recorded_run(name):
    directory = ASSETS_DIRECTORY / name
    recipe, recorded_recipe = load_recipe(name), load_recipe(directory / "recipe.yaml")
    step_count = json.loads((directory / "results.json").read_text())["training"]["steps"]
    assert recipe.model == recorded_recipe.model
    assert recipe.training == recorded_recipe.training
    assert recipe.training.get("max_steps", step_count) == step_count


def test_assets_fit_in_an_80_mb_wheel():
    assert sum(path.stat().st_size for path in ASSETS_DIRECTORY.rglob("*.*")) < 79e6
