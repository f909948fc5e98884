"""The recipe schema and its validation. Unknown keys are rejected."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self, TextIO

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from ruamel.yaml import YAML
from transformers import TrainingArguments

from hf_fer.data.transforms.augment import Augmentation, Probability
from hf_fer.errors import HfFerError
from hf_fer.training.tasks import TASK_CLASSES


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @field_validator("*", mode="before")
    @classmethod
    def _convert_null_section(cls, value: Any, info: ValidationInfo) -> Any:
        is_section = isinstance(cls.model_fields[str(info.field_name)].default, dict | BaseModel)
        return {} if value is None and is_section else value

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any], source: str) -> Self:
        """Validate `settings`. The error message names them as `source`."""
        try:
            return cls.model_validate(settings)
        except ValidationError as error:
            problems = [
                f"{'.'.join(map(str, problem['loc']))}: "
                + ("unknown key" if problem["type"] == "extra_forbidden" else problem["msg"])
                for problem in error.errors()
            ]
            details = "; ".join(problems).replace("Value error, ", "")
            raise HfFerError(f"Invalid {source}: {details}. See docs/training.md for the keys.") from error


class Model(Section):
    """A built-in `architecture` with the `weights` of its parts, or any `pretrained` classifier."""

    architecture: str | None = None
    weights: dict[str, str | None] = {}
    pretrained: str | None = None
    config: dict[str, Any] = {}
    freeze_batch_norm: bool = False

    @model_validator(mode="after")
    def _check_single_source(self) -> Self:
        if (self.architecture is None) == (self.pretrained is None):
            raise ValueError("set either `architecture` or `pretrained`, and set the other to null")
        if self.pretrained and self.weights:
            raise ValueError("`weights` requires `architecture`, and cannot be combined with `pretrained`")
        return self


class Adapter(Section):
    method: Literal["ssf", "lora", "head"]
    options: dict[str, Any] = {}


class Data(Section):
    config: str | None = None
    train: list[str] = Field(default=["train"], min_length=1)
    validation: str | None = "validation"
    report: list[str] = []
    votes: bool = True
    all_faces: bool = False
    balance: Probability = 0
    non_faces: float = Field(default=0, ge=0, lt=1)
    image_column: str | None = None
    label_column: str | None = None
    scheme: str | None = None
    validation_fraction: float | None = Field(default=None, gt=0, lt=1)
    max_train_samples: int | None = Field(default=None, ge=1)
    max_eval_samples: int | None = Field(default=None, ge=1)

    @model_validator(mode="after")
    def _check_validation_split(self) -> Self:
        if self.validation in self.train:
            raise ValueError(f"`{self.validation}` is trained on, so set `validation` to null")
        if (self.validation or "").startswith("test"):
            raise ValueError("a test split must not select the model; list it under `report`")
        return self


class Pretraining(Section):
    recipe: str
    dataset: str | None = None


class Unlabeled(Section):
    """A second source of faces. Its `teachers` label each face once, and those labels replace the votes."""

    dataset: str
    teachers: list[str] = []  # by default, those of `distill`
    ratio: float = Field(default=0.5, gt=0, le=16)  # unlabeled faces per labeled face in a batch
    max_faces: int = Field(default=100_000, ge=1)
    config: str | None = None
    split: str | None = None
    fps: float = Field(default=2, gt=0, allow_inf_nan=False)
    cropped: bool = False


class Distillation(Section):
    teachers: list[str] = Field(min_length=1)
    weight: Probability = 0.8
    temperature: float = Field(default=1, gt=0)
    once: bool = False
    feature_pairs: list[tuple[int, int]] = []  # indices into the student's and the teacher's hidden states
    feature_weight: float = Field(default=4, gt=0, allow_inf_nan=False)
    unlabeled: Unlabeled | None = None

    @model_validator(mode="after")
    def check_feature_pairs(self) -> Self:
        if self.feature_pairs and self.once:
            raise ValueError("feature_pairs needs the teacher on each augmented batch, so once must be false")
        if (
            not self.feature_pairs
            and self.feature_weight != Distillation.model_fields["feature_weight"].default
        ):
            raise ValueError("feature_weight has no effect without feature_pairs")
        return self


class Quality(Section):
    model: str = "face-quality"
    easy: float = Field(default=0.3, ge=0)
    hard: float = Field(default=0.5, ge=0)
    impossible: float = Field(default=0.1, ge=0)


class Study(Section):
    variants: dict[str, dict[str, Any]] = {}
    folds: int | None = Field(default=None, ge=2)
    repeats: int = Field(default=1, ge=1)


class Recipe(Section):
    """docs/training.md describes each key."""

    description: str = ""
    task: str = "expression"
    task_options: dict[str, Any] = {}
    model: Model
    pretraining: Pretraining | None = None
    adapter: Adapter | None = None
    data: Data = Data()
    augment: Augmentation = Augmentation()
    distill: Distillation | None = None
    first_opinion: str | None = None
    quality: Quality | None = None
    keep: Literal["best", "last"] = "best"
    favour_rare_classes: Probability = 0
    score_before: bool = False
    muon: bool = False
    learning_rates: dict[str, float] = {}
    training: dict[str, Any] = {}
    study: Study = Study()

    @field_validator("training")
    @classmethod
    def _check_training_arguments(cls, training: dict[str, Any]) -> dict[str, Any]:
        types = {field.name: field.type for field in dataclasses.fields(TrainingArguments) if field.init}
        for name, value in training.items():
            if name not in types or name == "output_dir":
                raise ValueError(f"`{name}` is not one of the TrainingArguments that a recipe can set")
            if types[name] in (int, float, bool) and not isinstance(value, int | float):
                raise ValueError(f"`{name}` must be of type {types[name].__name__}, not {value!r}")  # type: ignore[union-attr]
        return training

    @field_validator("task")
    @classmethod
    def _check_task(cls, task: str) -> str:
        if task not in TASK_CLASSES:
            raise ValueError(f"{task!r} is not one of {', '.join(TASK_CLASSES)}")
        return task

    def apply_overrides(self, overrides: Mapping[str, Any], source: str = "recipe overrides") -> Recipe:
        """Return a copy with nested or dotted `overrides`, such as `{"model.config.image_size": 64}`."""
        return Recipe.from_settings(merge_settings(self.model_dump(exclude_unset=True), overrides), source)

    def list_changed_keys(self) -> list[str]:
        """List the keys that differ from their defaults, as `key` or `section.key`."""
        keys = []
        for name, value in self.model_dump(exclude_defaults=True).items():
            keys += [f"{name}.{key}" for key in value] if value and isinstance(value, dict) else [name]
        return keys

    def save(self, target: Path | TextIO) -> None:
        writer = YAML()
        writer.default_flow_style = False
        writer.dump(self.model_dump(exclude_defaults=True), target)


def merge_settings(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    if "num_train_epochs" in overrides:
        merged.pop("max_steps", None)  # it would take precedence in the Trainer
    for dotted_key, value in overrides.items():
        key, dot, rest = str(dotted_key).partition(".")
        if dot:
            value = {rest: value}
        if isinstance(value, dict) and key not in (
            "variants",
            "learning_rates",
        ):  # their keys may contain dots
            value = merge_settings(merged[key] if isinstance(merged.get(key), dict) else {}, value)
        merged[key] = value
    return merged
