"""The interface that every architecture implements. Export is in tests/export, adapters in tests/ssf."""

import json
import math
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from peft import get_peft_model
from PIL import Image
from transformers import (
    AutoBackbone,
    AutoConfig,
    AutoImageProcessor,
    AutoModel,
    AutoModelForImageClassification,
    pipeline,
)

from hf_fer import SAMPLE_PHOTO
from hf_fer.checkpoint import save_model
from hf_fer.checkpoint.building import get_default_spec
from hf_fer.preprocess import FaceSpec, to_pixel_values
from hf_fer.ssf import SSFConfig
from tests.models.tiny import (
    LABELS,
    TINY_CONFIGS,
    build_tiny_model,
    build_untrained_model,
    compute_logits,
    generate_faces,
    run_training_steps,
)


@pytest.fixture(params=TINY_CONFIGS)
def architecture(request):
    return request.param


@pytest.fixture(scope="module")
def saved_models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for name in TINY_CONFIGS:
        model = build_tiny_model(name)
        save_model(model, get_default_spec(model.config), root / name)
    return root


def test_a_saved_model_gives_the_same_logits_through_the_auto_class(architecture, saved_models):
    loaded = AutoModelForImageClassification.from_pretrained(
        saved_models / architecture, use_safetensors=True
    )
    assert torch.equal(compute_logits(loaded), compute_logits(build_tiny_model(architecture)))


def test_the_pipeline_and_the_stock_processor_agree_with_our_preprocessing(architecture, saved_models):
    directory, face = saved_models / architecture, Image.open(SAMPLE_PHOTO).crop((170, 60, 290, 190))
    pixels = torch.from_numpy(to_pixel_values([face], FaceSpec.load(directory)))
    stock = AutoImageProcessor.from_pretrained(directory, trust_remote_code=False)(face, return_tensors="pt")
    torch.testing.assert_close(stock.pixel_values, pixels, atol=1.01 / 255 / 0.224, rtol=0)  # one gray level

    rows = pipeline("image-classification", str(directory), trust_remote_code=False)(face)
    expected = dict(
        zip(LABELS, build_tiny_model(architecture)(pixels).logits.softmax(1)[0].tolist(), strict=True)
    )
    assert {row["label"]: row["score"] for row in rows} == pytest.approx(expected, abs=5e-3)


def test_saved_models_load_as_remote_code_without_the_package(saved_models, tmp_path):
    script = """
import json, sys, torch
sys.modules["hf_fer"] = None
from transformers import AutoBackbone, AutoModel, AutoModelForImageClassification as Auto
faces = torch.load("faces.pt")
models = [Auto.from_pretrained(directory, trust_remote_code=True) for directory in sys.argv[1:]]
for directory, model in zip(sys.argv[1:], models):
    extractor = AutoModel.from_pretrained(directory, trust_remote_code=True)
    torch.testing.assert_close(model.classifier(extractor(faces).pooler_output), model(faces).logits)
    assert AutoBackbone.from_config(extractor.config, trust_remote_code=True)(faces).feature_maps
print(json.dumps([model(faces).logits.tolist() for model in models]))
"""
    torch.save(generate_faces(), tmp_path / "faces.pt")
    environment = os.environ | {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-c", script, *(str(saved_models / name) for name in TINY_CONFIGS)]
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    np.testing.assert_allclose(
        json.loads(process.stdout),
        [compute_logits(build_tiny_model(name)) for name in TINY_CONFIGS],
        atol=1e-5,
    )


def test_hidden_states_are_maps_and_the_last_leads_to_the_logits(architecture):
    model = build_tiny_model(architecture)
    assert model(generate_faces()).hidden_states is None
    output = model(generate_faces(), output_hidden_states=True)
    sides = [state.shape[2] for state in output.hidden_states]
    assert len(sides) > 1 and sides == sorted(sides, reverse=True)
    assert all(state.shape[::3] == (4, side) for state, side in zip(output.hidden_states, sides, strict=True))
    assert torch.autograd.grad(output.logits[:, 0].sum(), output.hidden_states[-1])[0].any()


def test_a_face_gets_the_same_logits_in_any_batch(architecture):
    model = build_tiny_model(architecture)
    torch.testing.assert_close(
        model(generate_faces()[2:3]).logits, compute_logits(model)[2:3], atol=1e-5, rtol=0
    )


def test_bfloat16_weights_and_autocast_stay_close_to_float32(architecture, saved_models):
    expected = compute_logits(build_tiny_model(architecture))
    loaded = AutoModelForImageClassification.from_pretrained(
        saved_models / architecture, dtype=torch.bfloat16
    )
    assert compute_logits(loaded).dtype == torch.bfloat16
    torch.testing.assert_close(compute_logits(loaded).float(), expected, atol=0.1, rtol=0)

    model = build_tiny_model(architecture).train()
    with torch.autocast("cpu", torch.bfloat16):
        loss = model(generate_faces(), labels=torch.tensor([0, 1, 2, 0])).loss
    loss.backward()
    assert loss.dtype == torch.float32
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_every_parameter_has_a_gradient_by_the_second_step(architecture):
    # At 32 px the last stage has one token, whose attention has nothing to learn.
    assert run_training_steps(build_untrained_model(architecture, image_size=64), size=64) == []


def test_the_loss_takes_ids_distributions_and_weights(architecture):
    model = build_tiny_model(architecture)
    torch.nn.init.zeros_(model.classifier.weight)
    model.classifier.bias.data = torch.tensor([0.5, 0.25, 0.25]).log()
    ids, votes = torch.tensor([0, 1]), torch.tensor([[0.5, 0.5, 0], [0, 0, 1]])
    assert model(generate_faces(2), labels=ids).loss.item() == pytest.approx(1.5 * math.log(2))
    assert model(generate_faces(2), labels=votes).loss.item() == pytest.approx(1.75 * math.log(2))
    weighted = model(generate_faces(2), labels=ids, sample_weight=torch.tensor([0.5, 0.1])).loss
    assert weighted.item() == pytest.approx(0.35 * math.log(2))


@pytest.mark.parametrize("shape", [(1, 3, 48, 48), (1, 1, 32, 32), (3, 32, 32)])
def test_error_names_wrong_input_size(architecture, shape):
    with pytest.raises(ValueError, match="image_size=32"):
        build_tiny_model(architecture)(torch.zeros(shape))


@pytest.mark.parametrize(
    ("name", "settings", "count"),
    [
        ("ft_csat", {}, 21_852_303),
        ("ft_csat", {"cbam_stages": []}, 21_811_143),
        ("cot_adavit", {}, 39_660_755),
        (
            "cot_adavit",
            {
                "hidden_size": 768,
                "num_hidden_layers": 8,
                "num_attention_heads": 8,
                "intermediate_size": 2304,
                "qkv_bias": False,
            },
            65_786_575,
        ),
        ("smile_transformer", {}, 27_528_676),
        ("face_quality", {}, 11_178_051),
    ],
)
def test_the_default_sizes_have_the_specified_parameter_counts(name, settings, count):
    with torch.device("meta"):
        model = AutoModelForImageClassification.from_config(AutoConfig.for_model(name, **settings))
    assert model.num_parameters() == count


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("ft_csat", {"image_size": 50}, "image_size=50 is not a multiple of 4"),
        ("ft_csat", {"image_size": 96, "stripe_widths": [1, 2, 7, 7]}, "7 for stage 3.*grid of 6"),
        ("ft_csat", {"num_heads": [1, 4, 8, 16]}, "stage 1.*even"),
        ("ft_csat", {"num_heads": [2, 4, 8, 24]}, "24 does not divide the 512 channels"),
        ("ft_csat", {"depths": [1, 2, 21]}, "depths.*list of 4"),
        ("ft_csat", {"cbam_stages": [0]}, "cbam_stages"),
        ("smile_transformer", {"cbam_stages": 2}, "cbam_stages"),
        ("smile_transformer", {"cbam_kernel_size": 4}, "not odd"),
        ("smile_transformer", {"window_size": 0}, "window_size"),
        ("smile_transformer", {"label_groups": {"positive": ["grin"]}}, "label_groups.*grin"),
        ("cot_adavit", {"image_size": 100}, "multiple of 8"),
        ("cot_adavit", {"cot_softmax": "row"}, "cot_softmax"),
        ("cot_adavit", {"num_attention_heads": 5}, "does not divide hidden_size"),
        ("cot_adavit", {"keep_target": 0}, "keep_target"),
    ],
)
def test_invalid_config_error_names_the_field(name, settings, cause):
    with pytest.raises(ValueError, match=cause):
        AutoConfig.for_model(name, **settings)


def test_label_groups_default_only_for_smile_labels():
    groups = AutoConfig.for_model("smile_transformer").label_groups
    assert {group: len(names) for group, names in groups.items()} == {
        "positive": 3,
        "neutral": 2,
        "negative": 1,
    }
    assert AutoConfig.for_model("smile_transformer", num_labels=7).label_groups is None


def test_a_grayscale_model_depends_on_luma_only(architecture):
    model, faces = build_tiny_model(architecture, grayscale=True), generate_faces()
    zero_luma_color = torch.tensor([0.587, -0.299, 0]).view(3, 1, 1)
    torch.testing.assert_close(model(faces + zero_luma_color).logits, model(faces).logits)
    gray_faces = faces[:, :1].expand(-1, 3, -1, -1)
    torch.testing.assert_close(model(gray_faces).logits, build_tiny_model(architecture)(gray_faces).logits)


def test_flip_averaging_gives_mean_logits_in_eval_mode_only(architecture):
    model, plain_model = build_tiny_model(architecture, flip_averaging=True), build_tiny_model(architecture)
    faces = generate_faces()
    expected = (plain_model(faces).logits + plain_model(faces.flip(3)).logits) / 2
    torch.testing.assert_close(model(faces).logits, expected)
    training_logits = []
    for candidate in (model, plain_model):
        torch.manual_seed(0)
        training_logits.append(candidate.train()(faces).logits)
    torch.testing.assert_close(*training_logits)


def test_center_crop_equals_cropping_the_input():
    faces, model = (
        generate_faces(size=40),
        build_tiny_model("smile_transformer", image_size=40, center_crop=0.8),
    )
    expected = build_tiny_model("smile_transformer")(faces[..., 4:36, 4:36]).logits
    torch.testing.assert_close(model(faces).logits, expected)


def test_auto_model_returns_the_input_of_the_classifier(architecture, saved_models, tmp_path):
    model, loading_info = AutoModel.from_pretrained(saved_models / architecture, output_loading_info=True)
    assert not any(loading_info.values()) and not hasattr(model, "classifier")
    output, classifier = model(generate_faces()), build_tiny_model(architecture)
    assert list(output) == ["last_hidden_state", "pooler_output"]
    assert torch.equal(classifier.classifier(output.pooler_output), compute_logits(classifier))
    state = output.last_hidden_state
    torch.testing.assert_close(state[:, 0] if state.ndim == 3 else state.mean((2, 3)), output.pooler_output)

    model.save_pretrained(tmp_path)
    assert torch.equal(AutoModel.from_pretrained(tmp_path)(generate_faces())[0], state)


def test_feature_extraction_pipeline_returns_pooled_features(architecture, saved_models):
    extract = pipeline("image-feature-extraction", str(saved_models / architecture), trust_remote_code=False)
    features = extract(SAMPLE_PHOTO, pool=True, return_tensors=True)
    pixel_values = extract.image_processor(Image.open(SAMPLE_PHOTO), return_tensors="pt").pixel_values
    classifier = build_tiny_model(architecture)
    torch.testing.assert_close(classifier.classifier(features), classifier(pixel_values).logits)


@pytest.mark.parametrize(
    ("options", "indices"),
    [({}, [-1]), ({"out_indices": (0, -1)}, [0, -1]), ({"out_features": ["stage1", "stage2"]}, [0, 1])],
)
def test_backbone_returns_the_selected_stages(architecture, saved_models, options, indices):
    classifier = build_tiny_model(architecture)
    backbone = AutoBackbone.from_pretrained(saved_models / architecture, **options)
    hidden_states = classifier(generate_faces(), output_hidden_states=True).hidden_states
    feature_maps = backbone(generate_faces()).feature_maps
    torch.testing.assert_close(feature_maps, [hidden_states[index] for index in indices], atol=0, rtol=0)
    assert backbone.channels == [feature_map.shape[1] for feature_map in feature_maps]
    assert backbone.num_features == [state.shape[1] for state in hidden_states]

    backbone.out_indices = [0]
    assert backbone.out_features == ["stage1"] and len(backbone(generate_faces()).feature_maps) == 1
    with pytest.raises(ValueError, match="subset of stage_names"):
        AutoBackbone.from_config(build_tiny_model(architecture, out_features=["stage9"]).config)


@pytest.mark.parametrize("auto_class", [AutoModelForImageClassification, AutoModel, AutoBackbone])
def test_tuple_outputs_equal_dict_outputs(architecture, auto_class):
    model = auto_class.from_config(build_untrained_model(architecture).config).eval()
    expected = model(generate_faces(), output_hidden_states=True, output_attentions=True)
    assert expected.hidden_states is not None and expected.attentions is not None
    output = model(generate_faces(), output_hidden_states=True, output_attentions=True, return_dict=False)
    assert type(output) is tuple
    torch.testing.assert_close(output, expected.to_tuple())

    model.set_attn_implementation("eager")
    model.config.update({"return_dict": False, "output_hidden_states": True, "output_attentions": True})
    torch.testing.assert_close(model(generate_faces()), expected.to_tuple())


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("compact_fer", []),
        ("ft_csat", [(32, 2, 8, 8), (8, 2, 8, 8), (4, 2, 4, 4), (4, 2, 1, 1)]),
        ("cot_adavit", [(4, 2, 14, 14), (4, 2, 11, 11), (4, 2, 9, 9)]),
        ("smile_transformer", [(16, 1, 16, 16), (16, 1, 16, 16), (4, 2, 16, 16), (4, 2, 4, 4), (4, 2, 1, 1)]),
    ],
)
def test_attentions_are_one_differentiable_distribution_per_block(name, shapes):
    model = build_tiny_model(name)
    output = model(generate_faces(), output_attentions=True)
    assert [tuple(weights.shape) for weights in output.attentions] == shapes
    for weights in output.attentions:
        torch.testing.assert_close(weights.sum(-1), torch.ones(weights.shape[:-1]))
        assert weights.requires_grad
    assert model(generate_faces()).attentions is None
    assert len(model.train()(generate_faces(), output_attentions=True).attentions) == len(shapes)


def test_sdpa_and_eager_use_different_kernels_and_agree(architecture, saved_models, monkeypatch):
    calls, sdpa = [], torch.nn.functional.scaled_dot_product_attention
    monkeypatch.setattr(
        torch.nn.functional,
        "scaled_dot_product_attention",
        lambda *args, **kwargs: calls.append(1) or sdpa(*args, **kwargs),
    )
    model = AutoModelForImageClassification.from_pretrained(
        saved_models / architecture, attn_implementation="eager"
    )
    eager_logits = compute_logits(model)
    assert not calls
    model.set_attn_implementation("sdpa")
    torch.testing.assert_close(compute_logits(model), eager_logits)
    assert bool(calls) == (architecture != "compact_fer")


@pytest.mark.parametrize(("has_adapter", "use_reentrant"), [(False, False), (True, False), (True, True)])
def test_gradient_checkpointing_saves_fewer_activations_and_trains_equally(
    architecture, has_adapter, use_reentrant
):
    def train_one_step(is_checkpointed):
        model, sizes = build_tiny_model(architecture), []
        model = get_peft_model(model, SSFConfig()) if has_adapter else model
        if is_checkpointed:
            model.activation_checkpointing_enable({"use_reentrant": use_reentrant})
        torch.manual_seed(0)
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()) or x, lambda x: x):
            loss = model.train()(pixel_values=generate_faces(), labels=torch.tensor([0, 1, 2, 0])).loss
        loss.backward()
        gradients = [parameter.grad for parameter in model.parameters() if parameter.requires_grad]
        return sum(sizes), (gradients, list(model.buffers()))

    (full_size, expected), (size, actual) = train_one_step(False), train_one_step(True)
    torch.testing.assert_close(actual, expected)
    assert size < full_size / 2


@pytest.mark.skipif(not shutil.which("c++"), reason="Inductor needs a C++ compiler")
def test_inductor_compiles_a_model_with_equal_logits():
    model = build_tiny_model("compact_fer", widths=[4], depths=[1])
    torch.testing.assert_close(compute_logits(torch.compile(model, fullgraph=True)), compute_logits(model))
