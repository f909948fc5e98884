import numpy as np
import pytest
import torch
from captum.attr import LayerGradCam, LayerGradientXActivation
from PIL import Image
from transformers import AutoConfig, AutoModelForImageClassification

import hf_fer.models  # noqa: F401
from hf_fer import SAMPLE_PHOTO
from hf_fer.evaluation.gradcam import Explainer
from hf_fer.preprocess import FaceSpec, to_pixel_values

FACE = Image.open(SAMPLE_PHOTO).crop((170, 60, 280, 170))
SPEC = FaceSpec(64)
LABELS = ["neutral", "happiness", "sadness"]
VIT = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 16}
STAGES = {"embed_dim": 8, "depths": (1, 1, 1, 1), "num_heads": (2, 2, 2, 2)}
TINY = {
    "compact_fer": {"widths": (8, 16), "depths": (1, 1)},
    "ft_csat": STAGES,
    "smile_transformer": {**STAGES, "window_size": 4},
    "cot_adavit": {"ir_depths": (1, 1, 1), "ir_widths": (8, 8, 16), **VIT},
    "vit": VIT,
    "resnet": {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
    "swin": {**STAGES, "window_size": 2},
}


def build_tiny_model(architecture, **settings):
    torch.manual_seed(0)
    config = AutoConfig.for_model(
        architecture, image_size=64, id2label=dict(enumerate(LABELS)), **TINY[architecture], **settings
    )
    return AutoModelForImageClassification.from_config(config).eval()


class LogitsWrapper(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, pixel_values):
        return self.model(pixel_values).logits


def insert_feature_map_probe(layer):
    """Return an identity module that receives the output of `layer` as a feature map, as Captum requires."""
    probe = torch.nn.Identity()

    def apply_probe(_module, _inputs, features):
        if features.ndim == 4:
            return probe(features)
        side = int(features.shape[1] ** 0.5)
        maps = probe(features[:, -side * side :].mT.unflatten(2, (side, side)))
        return torch.cat([features[:, : -side * side], maps.flatten(2).mT], dim=1)

    layer.register_forward_hook(apply_probe)
    return probe


@pytest.mark.parametrize(
    ("architecture", "layer"),
    [
        ("compact_fer", "stages.1"),
        ("cot_adavit", "cot"),
        ("vit", "vit.layers.1"),
        ("resnet", "resnet.encoder.stages.1"),
        ("swin", "swin.layernorm.0"),
    ],
)
def test_grad_cam_matches_captum(architecture, layer):
    model = build_tiny_model(architecture)
    if architecture == "swin":  # its blocks return tuples, which the captum_grad_cam cannot hook
        model.swin.layernorm = torch.nn.Sequential(torch.nn.Identity(), model.swin.layernorm)
    heats = [Explainer(model, SPEC).explain(FACE, label).heat for label in LABELS]

    captum_grad_cam = LayerGradCam(LogitsWrapper(model), insert_feature_map_probe(model.get_submodule(layer)))
    pixels = torch.from_numpy(to_pixel_values([FACE], SPEC))
    for index, heat in enumerate(heats):
        expected = captum_grad_cam.attribute(pixels, index, relu_attributions=True)[0, 0].detach().numpy()
        assert heat == pytest.approx(expected / max(expected.max(), 1e-12), abs=1e-3)
    assert max(heat.max() for heat in heats) == 1


@pytest.mark.parametrize("architecture", ["ft_csat", "smile_transformer"])
def test_grad_cam_before_average_pooling_equals_logit_contributions(architecture):
    model = build_tiny_model(architecture).requires_grad_(False)
    output = model(torch.from_numpy(to_pixel_values([FACE], SPEC)), output_hidden_states=True)
    predicted = int(output.logits.argmax())
    contributions = torch.einsum(
        "c,chw->hw", model.classifier.weight[predicted], output.hidden_states[-1][0]
    ).relu()

    with torch.no_grad():
        explanation = Explainer(model, SPEC).explain(FACE)

    assert explanation.label == LABELS[predicted]
    assert explanation.score == pytest.approx(output.logits.softmax(1).max().item())
    assert explanation.heat == pytest.approx((contributions / contributions.max()).numpy(), abs=1e-5)
    assert explanation.around_cot == explanation.kept_tokens == ()


@pytest.mark.parametrize("architecture", ["ft_csat", "smile_transformer"])
def test_grad_cam_stage_matches_captum(architecture):
    model = build_tiny_model(architecture, cbam_stages=[2], grad_cam_stage=2)
    attribution = LayerGradientXActivation(LogitsWrapper(model), model.cbam["after2"])
    pixels = torch.from_numpy(to_pixel_values([FACE], SPEC))
    expected = attribution.attribute(pixels, 0)[0].sum(0).relu().detach().numpy()
    heat = Explainer(model, SPEC).explain(FACE, LABELS[0]).heat
    assert heat.shape == (8, 8)
    assert heat == pytest.approx(expected / expected.max(), abs=1e-3)


def test_token_masks_are_nested():
    model = build_tiny_model("cot_adavit")
    model.pruning.keep_ratio.data = torch.tensor([0.75, 1, 0.5])
    explanation = Explainer(model, SPEC).explain(FACE)

    first, second, third = explanation.kept_tokens
    assert [kept.sum() for kept in (first, second, third)] == [48, 48, 24]
    assert (first == second).all() and second[third].all()
    before, after = explanation.around_cot
    assert (before.shape, before.min(), before.max()) == ((8, 8), 0, 1)
    assert not np.allclose(before, after)


def test_disabled_modules_have_no_maps():
    explanation = Explainer(build_tiny_model("cot_adavit", use_cot=False, adaptive=False), SPEC).explain(FACE)
    assert explanation.around_cot == explanation.kept_tokens == ()


def test_grad_cam_is_zero_outside_the_center_crop():
    explainer = Explainer(build_tiny_model("smile_transformer", center_crop=0.5), SPEC)
    heat = sum(explainer.explain(FACE, label).heat for label in LABELS)
    assert (heat > 0).tolist() == np.pad(np.ones((32, 32), bool), 16).tolist()
