"""Distillation on unlabeled faces."""

import json
import shutil

import datasets
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from hf_fer import SAMPLE_PHOTO, SAMPLE_VIDEO, HfFerError, Recognizer
from hf_fer.checkpoint import load_model, save_model
from hf_fer.data.loading import open_dataset
from hf_fer.data.unlabeled import CropFile, DatasetSource, MediaSource, is_media_path, write_crops
from hf_fer.preprocess import FaceSpec
from hf_fer.training.classifier_trainer import ClassifierTrainer
from hf_fer.training.distillation import Teachers
from hf_fer.training.run import train


@pytest.fixture(scope="module")
def crop_directory(pattern_dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("crops")
    for index, image in enumerate(open_dataset(pattern_dataset)["train"]["image"]):
        image.save(directory / f"{index}.png")
    return directory


@pytest.fixture
def build_recipe(tiny_recipe, trained_run_directory, crop_directory):
    def build(distill=None, **unlabeled):
        unlabeled = {"dataset": str(crop_directory), "cropped": True} | unlabeled
        settings = {"teachers": [str(trained_run_directory)], "unlabeled": unlabeled} | (distill or {})
        return tiny_recipe.apply_overrides({"distill": settings, "keep": "last", "data.validation": None})

    return build


@pytest.mark.parametrize("once", [False, True])
def test_student_learns_classes_that_occur_only_in_unlabeled_data(
    once, build_recipe, pattern_dataset, tmp_path
):
    rows = datasets.Dataset.from_parquet(f"{pattern_dataset}/train.parquet")
    rows.select(range(0, 48, 3)).to_parquet(tmp_path / "labeled/train.parquet")  # only class 0
    rows.select_columns("image").to_parquet(tmp_path / "unlabeled/train.parquet")
    recipe = build_recipe({"once": once}, dataset=str(tmp_path / "unlabeled"), cropped=False, ratio=2)
    results = train(recipe, tmp_path / "labeled", tmp_path / "run")
    assert (results["training"]["faces"], results["training"]["unlabeled_faces"]) == (16, 48)
    test = open_dataset(pattern_dataset)["test"]
    faces = Recognizer.from_pretrained(tmp_path / "run").classify(list(test["image"]))
    assert [face.label for face in faces] == test.features["label"].int2str(list(test["label"]))
    assert not list((tmp_path / "run").glob(".unlabeled*"))


@pytest.mark.parametrize("once", [False, True])
def test_unlabeled_target_mixes_both_teacher_groups(
    once, build_recipe, pattern_dataset, trained_run_directory, tmp_path, monkeypatch
):
    for label in (0, 1):  # each predicts a constant class
        model, spec = load_model(trained_run_directory)
        model.classifier.bias.data[label] = 1000
        save_model(model, spec, tmp_path / str(label))
    recorded_targets = []

    def record_loss(logits, targets, weights):
        recorded_targets.append(targets)
        return logits.sum()

    monkeypatch.setattr("hf_fer.training.classifier_trainer.compute_classification_loss", record_loss)
    distill = {"teachers": [str(tmp_path / "0")], "weight": 0.6, "once": once}
    recipe = build_recipe(distill, teachers=[str(tmp_path / "1")], ratio=0.3)
    train(recipe, pattern_dataset, tmp_path / "run", max_steps=1)
    torch.testing.assert_close(recorded_targets[0][8:], torch.tensor([[0.6, 0.4, 0.0]] * 3))  # ceil(8 * 0.3)


def test_resuming_reuses_labels_and_gives_same_weights(build_recipe, pattern_dataset, tmp_path, monkeypatch):
    recipe, flags = build_recipe().apply_overrides({"augment.shift": 0.1}), {"max_steps": 8, "save_steps": 4}
    train(recipe, pattern_dataset, tmp_path / "expected", **flags)
    compute_loss = ClassifierTrainer.compute_loss

    def fail_at_step_5(trainer, *args, **kwargs):
        if trainer.state.global_step == 5:
            raise KeyboardInterrupt
        return compute_loss(trainer, *args, **kwargs)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ClassifierTrainer, "compute_loss", fail_at_step_5)
        train(recipe, pattern_dataset, tmp_path / "run", **flags)
    monkeypatch.delattr(Teachers, "predict_soft_labels")
    train(recipe, pattern_dataset, tmp_path / "run", **flags)
    torch.testing.assert_close(
        *(load_file(tmp_path / name / "model.safetensors") for name in ("run", "expected"))
    )


def test_changed_unlabeled_files_are_another_run(build_recipe, crop_directory, pattern_dataset, tmp_path):
    recipe = build_recipe(dataset=str(shutil.copytree(crop_directory, tmp_path / "crops")))
    train(recipe, pattern_dataset, tmp_path / "run", max_steps=1)
    (tmp_path / "crops/0.png").unlink()
    with pytest.raises(HfFerError, match="already contains"):
        train(recipe, pattern_dataset, tmp_path / "run", max_steps=1)


def test_media_source_crops_photos_and_sampled_frames(tmp_path, caplog):
    for path in (SAMPLE_PHOTO, SAMPLE_VIDEO):
        shutil.copy(path, tmp_path)
    for name in ("corrupt.jpg", "corrupt.mp4", "predictions.parquet"):
        (tmp_path / name).write_bytes(b"no media")
    assert is_media_path(str(tmp_path))
    crops = list(MediaSource(tmp_path, fps=1, is_cropped=False).iterate_crops(FaceSpec(48)))
    assert "corrupt.jpg" in caplog.text and "corrupt.mp4" in caplog.text
    recognizer = Recognizer.from_pretrained()
    expected = [
        face for result in recognizer.stream([SAMPLE_PHOTO, SAMPLE_VIDEO], fps=1) for face in result.faces
    ]
    assert sorted(face.label for face in recognizer.classify(crops)) == sorted(
        face.label for face in expected
    )


def test_dataset_source_ignores_attribute_columns_and_photos_without_face(pattern_dataset, tmp_path):
    rows = datasets.Dataset.from_parquet(f"{pattern_dataset}/test.parquet").rename_column("label", "age")
    rows = rows.add_column("gender", [0] * 9, feature=datasets.ClassLabel(names=["female", "male"]))
    rows.add_column("bbox", [[0.0, 0.0, 16.0, 16.0]] * 4 + [None] * 5).to_parquet(tmp_path / "test.parquet")
    assert len(list(DatasetSource(str(tmp_path), None, None, 100).iterate_crops(FaceSpec(16)))) == 4


def test_write_crops_samples_uniformly_up_to_max_count(tmp_path):
    write_crops((Image.new("RGB", (4, 4), (value, 0, 1)) for value in range(250)), tmp_path / "crops", 4, 50)
    file = CropFile(tmp_path / "crops", 4)
    crops = file.read_crops(list(range(len(file)))).numpy()
    assert len(np.unique(crops[:, 0, 0, 0])) == 50
    assert crops[:, 0].mean() == pytest.approx(125, abs=25)
    assert (crops[:, 1] == 0).all() and (crops[:, 2] == 1).all()


@pytest.mark.parametrize(
    ("unlabeled", "message"),
    [
        ({"dataset": "./absent/videos"}, "neither an existing path"),
        ({"dataset": "{empty}"}, "no image or video"),
        ({"cropped": False}, "cropped=true"),
        ({"split": "train"}, "split has no effect"),
        ({"dataset": "{dataset}"}, "cropped has no effect"),
        ({"dataset": "{dataset}", "cropped": False, "split": "extra"}, "no split 'extra'"),
    ],
)
def test_invalid_source_is_rejected_and_leaves_no_file(
    unlabeled, message, build_recipe, pattern_dataset, tmp_path
):
    if "dataset" in unlabeled:
        unlabeled = unlabeled | {
            "dataset": unlabeled["dataset"].format(empty=tmp_path, dataset=pattern_dataset)
        }
    with pytest.raises(HfFerError, match=message):
        train(build_recipe(**unlabeled), pattern_dataset, tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("has_unlabeled", [True, False])
def test_dependency_with_empty_source_uses_that_of_the_run(
    has_unlabeled, build_recipe, pattern_dataset, tmp_path
):
    build_recipe(dataset="", cropped=False, max_faces=5).save(tmp_path / "first.yaml")
    recipe = build_recipe().apply_overrides({"pretraining.recipe": str(tmp_path / "first.yaml")})
    if not has_unlabeled:
        recipe = recipe.apply_overrides({"distill.unlabeled": None})
    train(recipe, pattern_dataset, tmp_path / "run", max_steps=1)
    statistics = json.loads((tmp_path / "run/stages/first/results.json").read_text())["training"]
    assert statistics.get("unlabeled_faces") == (5 if has_unlabeled else None)
