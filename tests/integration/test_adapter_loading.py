"""Adapters of `save_model` through the entry points of transformers and PEFT."""

import json
import shutil

import pytest
import torch
from huggingface_hub import HfApi
from peft import AutoPeftModel, PeftModel
from PIL import Image
from transformers import AutoModelForImageClassification, Trainer, TrainingArguments, pipeline

from hf_fer import BUNDLED_MODEL, SAMPLE_PHOTO, HfFerError
from hf_fer.checkpoint import add_adapter, load_model, save_model
from hf_fer.hub.upload_files import collect_loadable_files
from hf_fer.preprocess import to_pixel_values
from hf_fer.zoo import registry
from tests.models.tiny import (
    TINY_CONFIGS,
    build_tiny_model,
    compute_logits,
    generate_faces,
    run_training_steps,
)

LABELS = ["happiness", "bored", "pain", "calm"]


def save_adapter(base, directory, method="ssf", image_size=64):
    model, spec = load_model(base, labels=LABELS, image_size=image_size)
    model = add_adapter(model, method)
    run_training_steps(model, spec.size)
    save_model(model, spec, directory)
    return model.eval(), spec


def upload_model(directory, repo_id):
    api = HfApi()
    api.create_repo(repo_id, exist_ok=True)
    for name, content in collect_loadable_files(directory).items():
        commit = api.upload_file(path_or_fileobj=content, path_in_repo=name, repo_id=repo_id)
    return commit.oid


def assert_stock_loaders_match(name, expected_model, spec):
    expected = compute_logits(expected_model, spec.size)
    for auto_class in (AutoModelForImageClassification, AutoPeftModel):
        model = auto_class.from_pretrained(name)
        assert isinstance(model, PeftModel) == (auto_class is AutoPeftModel)
        assert list(model.config.id2label.values()) == LABELS
        torch.testing.assert_close(compute_logits(model, spec.size), expected, atol=1e-5, rtol=0)

    face = Image.open(SAMPLE_PHOTO).resize((spec.size, spec.size))
    logits = expected_model(pixel_values=torch.from_numpy(to_pixel_values([face], spec))).logits
    scores = pytest.approx(dict(zip(LABELS, logits.softmax(1)[0].tolist(), strict=True)), abs=1e-4)
    assert {row["label"]: row["score"] for row in pipeline("image-classification", name)(face)} == scores
    (result,) = pipeline("facial-expression-recognition", name)(face, boxes=[(0, 0, *face.size)])
    assert list(result["probabilities"]) == LABELS


@pytest.mark.parametrize("method", ["ssf", "lora"])
@pytest.mark.parametrize("architecture", [*TINY_CONFIGS, "vit", "timm"])
def test_local_adapter_loads_with_new_labels_and_size(
    architecture, method, save_checkpoint, backbone, timm_directory, tmp_path
):
    if architecture == "timm":
        base = timm_directory("resnet10t", channels=[8, 8, 8, 8])[1]
    else:
        base = backbone[1] if architecture == "vit" else save_checkpoint(architecture)
    model, spec = save_adapter(base, tmp_path / "adapter", method, 32 if architecture == "vit" else 64)
    assert_stock_loaders_match(str(tmp_path / "adapter"), model, spec)


@pytest.mark.parametrize(("location", "method"), [("hub", "lora"), ("package", "ssf"), ("directory", "ssf")])
def test_hub_adapter_loads_from_any_base(location, method, save_checkpoint, tmp_path):
    base = BUNDLED_MODEL if location == "package" else save_checkpoint()
    if location == "hub":
        upload_model(base, base := "lab/base")
    model, spec = save_adapter(base, tmp_path / "adapter", method, 32)
    upload_model(tmp_path / "adapter", "lab/adapter")
    assert_stock_loaders_match("lab/adapter", model, spec)


@pytest.mark.parametrize("auto_class", [AutoModelForImageClassification, AutoPeftModel])
@pytest.mark.parametrize(("location", "method"), [("package", "ssf"), ("directory", "lora")])
def test_save_pretrained_keeps_labels_size_and_base(auto_class, location, method, save_checkpoint, tmp_path):
    base = BUNDLED_MODEL if location == "package" else save_checkpoint()
    model, spec = save_adapter(base, tmp_path / "adapter", method, 32)
    auto_class.from_pretrained(tmp_path / "adapter").save_pretrained(tmp_path / "nested/copy")
    assert_stock_loaders_match(str(tmp_path / "nested/copy"), model, spec)


def test_save_pretrained_uploads_labels_with_push_to_hub(tmp_path, hub):
    model, spec = save_adapter(BUNDLED_MODEL, tmp_path / "adapter", "ssf", 32)
    loaded = AutoModelForImageClassification.from_pretrained(tmp_path / "adapter")
    loaded.save_pretrained(tmp_path / "copy", push_to_hub=True, repo_id="lab/copy", private=True)
    assert HfApi().model_info("lab/copy").private
    assert_stock_loaders_match("lab/copy", model, spec)


def test_download_options_reach_adapter_and_base(save_checkpoint, tmp_path, hub):
    upload_model(save_checkpoint(), "lab/base")
    model, _ = save_adapter("lab/base", tmp_path / "adapter")
    upload_model(tmp_path / "adapter", "lab/adapter")
    for options in ({}, {"local_files_only": True}):
        loaded = AutoModelForImageClassification.from_pretrained(
            "lab/adapter", cache_dir=tmp_path / "cache", **options
        )
        torch.testing.assert_close(compute_logits(loaded, 64), compute_logits(model, 64))
    assert {path.name for path in tmp_path.glob("cache/models--*")} == {
        "models--lab--base",
        "models--lab--adapter",
    }


def test_loading_options_apply_and_a_changed_base_is_rejected(save_checkpoint, tmp_path):
    save_adapter(save_checkpoint(), tmp_path / "adapter")
    model, loading_info = AutoModelForImageClassification.from_pretrained(
        tmp_path / "adapter", dtype=torch.bfloat16, attn_implementation="eager", output_loading_info=True
    )
    assert compute_logits(model, 64).dtype == torch.bfloat16 and model.config._attn_implementation == "eager"
    assert model.active_adapters() == ["default"] and not any(loading_info.values())
    assert AutoPeftModel.from_pretrained(
        tmp_path / "adapter", is_trainable=True
    ).get_nb_trainable_parameters()[0]

    save_checkpoint(cbam_stages=[1])
    with pytest.raises(HfFerError, match="trained on other weights"):
        AutoModelForImageClassification.from_pretrained(tmp_path / "adapter")


def test_adapter_references_a_bundled_base_by_name(save_checkpoint, tmp_path, monkeypatch):
    assets_directory = save_checkpoint(name="assets/ft-csat").parent
    shutil.copytree(registry.get_model_directory("face-detector"), assets_directory / "face-detector")
    monkeypatch.setattr(registry, "ASSETS_DIRECTORY", assets_directory)
    model, spec = save_adapter("ft-csat", tmp_path / "adapter")
    assert (
        json.loads((tmp_path / "adapter/adapter_config.json").read_bytes())["base_model_name_or_path"]
        == "ft-csat"
    )
    monkeypatch.chdir(save_checkpoint("compact_fer", name="ft-csat").parent)  # must not shadow the base
    assert_stock_loaders_match("adapter", model, spec)


def test_trainer_decays_the_head_but_not_ssf(tmp_path):
    model = add_adapter(build_tiny_model("ft_csat"), "ssf")
    initial = {name: value.clone() for name, value in model.named_parameters() if value.requires_grad}
    arguments = TrainingArguments(
        tmp_path, max_steps=2, learning_rate=0.1, weight_decay=1, save_strategy="no", use_cpu=True
    )
    # A zero sample weight makes every gradient zero, so only weight decay moves a parameter.
    samples = [{"pixel_values": face, "labels": 0, "sample_weight": 0.0} for face in generate_faces()]
    Trainer(model, arguments, train_dataset=samples).train()
    changed = [name for name, value in initial.items() if not torch.equal(model.get_parameter(name), value)]
    assert any("classifier" in name for name in changed) and not any("ssf_" in name for name in changed)
