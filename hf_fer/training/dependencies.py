"""The runs that a run depends on: pre-training, teachers, the quality model and a cascade's first stage."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from hf_fer.errors import HfFerError
from hf_fer.training import run_directory
from hf_fer.training.arguments import filter_inherited_arguments
from hf_fer.training.recipe_loading import is_recipe, load_recipe
from hf_fer.training.recipe_schema import Pretraining, Recipe
from hf_fer.zoo.metadata import RECIPE_FILE
from hf_fer.zoo.registry import find_bundled_model

if TYPE_CHECKING:
    from hf_fer.training.run import TrainingRun

logger = logging.getLogger(__name__)

_MAX_DEPTH = 8
_RECIPE_PREFIX = "recipe:"
# These keys of `data` also apply to the dependencies that train on the same dataset.
_INHERITED_DATA_KEYS = {"config", "image_column", "label_column", "scheme", "max_train_samples"}
_VALIDATION_DATA_KEYS = {"validation_fraction", "max_eval_samples"}
_UNLABELED_SOURCE_KEYS = {"dataset", "config", "split", "fps", "cropped"}


@dataclass(frozen=True)
class Dependencies:
    """Resolves the models that the recipe of `run` names, training each at most once."""

    run: TrainingRun
    run_id: str

    def resolve_model(self, name: str) -> str:
        """Return a name that `load_model` accepts. If `name` is a recipe, train it first.

        A name of both a bundled model and a recipe means the model, and `recipe:NAME` means the recipe.
        """
        if name.startswith(_RECIPE_PREFIX) or (is_recipe(name) and not find_bundled_model(name)):
            return self._run_stage(name.removeprefix(_RECIPE_PREFIX))
        return name

    def run_pretraining(self, pretraining: Pretraining) -> str:
        """Train this run's model with `pretraining.recipe`, and return its directory."""
        recipe, model = load_recipe(pretraining.recipe), self.run.recipe.model
        if recipe.model == model and not pretraining.dataset:
            return self._run_stage(pretraining.recipe)
        return self._run_recipe(
            recipe.model_copy(update={"model": model}),
            self.run.output_directory / "pretraining",
            dataset=pretraining.dataset,
        )

    def get_cache_path(self, name: str, suffix: str) -> Path:
        """Return the file for data derived from a dependency, which a resumed run reads back."""
        return self.run.output_directory / f".{name}-{self.run_id[:16]}{suffix}"

    def _run_stage(self, name: str) -> str:
        stages_directory = self.run.stages_directory or self.run.output_directory / "stages"
        return self._run_recipe(load_recipe(name), stages_directory / Path(name).stem, stages_directory)

    def _run_recipe(
        self,
        recipe: Recipe,
        output_directory: Path,
        stages_directory: Path | None = None,
        dataset: str | None = None,
    ) -> str:
        parent = self.run
        if parent.depth > _MAX_DEPTH:
            raise HfFerError("The recipes under `pretraining` or `teachers` have a circular dependency.")
        arguments, data = filter_inherited_arguments(parent.arguments), parent.recipe.data
        has_progress = parent.is_continuation or run_directory.list_complete_checkpoints(
            parent.output_directory
        )
        if has_progress and run_directory.read_results(output_directory):
            # The parent's checkpoints were trained with this stage, whatever its flags are now.
            stored_recipe = load_recipe(output_directory / RECIPE_FILE)
            arguments, data = filter_inherited_arguments(stored_recipe.training), stored_recipe.data
        if not dataset:
            keys = _INHERITED_DATA_KEYS | (_VALIDATION_DATA_KEYS if recipe.data.validation else set())
            inherited = data.model_dump(include=keys, exclude_none=True)
            recipe = recipe.apply_overrides(
                {"data": inherited | recipe.data.model_dump(include=keys, exclude_none=True)}
            )
        if recipe.distill and recipe.distill.unlabeled and not recipe.distill.unlabeled.dataset:
            parent_unlabeled = parent.recipe.distill and parent.recipe.distill.unlabeled
            source = parent_unlabeled.model_dump(include=_UNLABELED_SOURCE_KEYS) if parent_unlabeled else None
            recipe = recipe.apply_overrides({"distill.unlabeled": source})
        logger.info("Running the dependency %s.", output_directory)
        replace(
            parent,
            recipe=recipe,
            dataset=dataset or parent.dataset,
            output_directory=output_directory,
            arguments=arguments,
            fold=None if dataset else parent.fold,  # no stage may train on the held-out fold
            hub_space_id=None,
            depth=parent.depth + 1,
            stages_directory=stages_directory,
            is_continuation=False,
        ).execute()
        return str(output_directory)
