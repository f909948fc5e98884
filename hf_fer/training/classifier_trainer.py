"""The trainer of face crop classifiers: augmentation on the device, soft targets and distillation."""

import math
from typing import Any

import torch
from peft import PeftModel
from torch import Tensor, nn
from transformers import EvalPrediction, Trainer, TrainingArguments

from hf_fer.checkpoint import load_model
from hf_fer.data.crop_dataset import FaceCropDataset
from hf_fer.data.transforms.functional import Normalize
from hf_fer.data.transforms.negatives import insert_negatives
from hf_fer.evaluation.metrics import summarize
from hf_fer.models.loss import compute_classification_loss
from hf_fer.training.distillation import Teachers
from hf_fer.training.feature_loss import compute_feature_loss, select_feature_maps
from hf_fer.training.pseudo_labels import PseudoLabeledFaces
from hf_fer.training.recipe_schema import Recipe
from hf_fer.training.sample_weights import compute_dynamic_weights
from hf_fer.training.trainer import RecipeTrainer

CLASSIFICATION_METRICS = ("accuracy", "mean_recall", "macro_f1")


class ClassifierTrainer(RecipeTrainer):
    """Trains any model that returns `logits`. Batches arrive as uint8 and are augmented on the device."""

    def __init__(
        self,
        model: nn.Module,
        args: TrainingArguments,
        recipe: Recipe,
        train: FaceCropDataset,
        validation: FaceCropDataset | None = None,
        teachers: Teachers | None = None,
        unlabeled: PseudoLabeledFaces | None = None,
    ) -> None:
        super().__init__(
            model,
            args,
            recipe,
            train.spec,
            train_dataset=train,
            eval_dataset=validation,
            compute_metrics=_compute_metrics,
        )
        self.label_smoother = None  # it rejects soft targets, so `compute_loss` applies the smoothing
        self.teachers = teachers and teachers.to(args.device)
        self.unlabeled = unlabeled
        self.normalize = Normalize(train.spec).to(args.device)
        self._unweighted_losses: list[Tensor] = []

    def compute_loss(self, model: nn.Module, inputs: dict[str, Tensor], *args: Any, **kwargs: Any) -> Tensor:
        pixel_values, targets, teacher_maps = self._prepare_batch(inputs)
        final_weights = inputs["final_weights"]
        if self.unlabeled:  # augmented separately, since the two sets may be stored at different sizes
            batch = self._prepare_inputs(self.unlabeled.sample_batch(len(targets)))
            unlabeled_pixel_values, pseudo_labels, unlabeled_maps = self._prepare_batch(batch)
            pixel_values = torch.cat([pixel_values, unlabeled_pixel_values])
            targets = torch.cat([targets, pseudo_labels])
            teacher_maps = list(map(torch.cat, zip(teacher_maps, unlabeled_maps, strict=True)))
            final_weights = torch.cat([final_weights, final_weights.mean().expand(len(pseudo_labels))])
        if smoothing := self.args.label_smoothing_factor:
            targets = targets * (1 - smoothing) + smoothing / targets.shape[1]
        self.base_model.progress = self.state.global_step / max(self.state.max_steps, 1)
        if self.recipe.model.freeze_batch_norm:
            for module in self.base_model.modules():
                if isinstance(module, nn.BatchNorm2d):
                    module.eval()
        output = model(pixel_values=pixel_values, **({"output_hidden_states": True} if teacher_maps else {}))

        weights = None
        if self.recipe.quality:
            epoch = math.floor(self.state.epoch or 0) + 1
            weights = compute_dynamic_weights(final_weights, epoch, self.state.num_train_epochs)
            self._unweighted_losses.append(compute_classification_loss(output.logits.detach(), targets))
        loss = compute_classification_loss(output.logits, targets, weights)
        if self.teachers and teacher_maps:
            settings = self.teachers.settings
            indices = [index for index, _ in settings.feature_pairs]
            student_maps = select_feature_maps(output.get("hidden_states"), indices, "student")
            feature_losses = list(map(compute_feature_loss, student_maps, teacher_maps, strict=True))
            loss = loss + settings.feature_weight * torch.stack(feature_losses).mean()
        penalty = output.get("penalty")
        return loss if penalty is None else loss + penalty

    def relabel_batch(self, faces: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return the augmented batch. A task whose labels are synthetic replaces both here."""
        return faces, targets

    @torch.no_grad()
    def _prepare_batch(self, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Return the augmented `pixel_values`, their targets and the teacher's feature maps."""
        faces, negative_indices = insert_negatives(batch["faces"] / 255, self.recipe.data.non_faces)
        targets = batch["targets"].index_fill(0, negative_indices, 1 / batch["targets"].shape[1])
        face_fraction = torch.ones_like(targets[:, :1]).index_fill(0, negative_indices, 0)
        faces, mixed = self.recipe.augment.augment_batch(faces, torch.cat([targets, face_fraction], dim=1))
        face_fraction = mixed[:, -1:]
        faces, targets = self.relabel_batch(faces, mixed[:, :-1])
        teacher_maps: list[Tensor] = []
        if self.teachers:  # they may not be trained on negatives, which keep the uniform target
            teacher_targets, teacher_maps = self.teachers.blend_targets(
                faces, targets, self.state.global_step
            )
            targets = targets.lerp(teacher_targets, face_fraction)
        return self.normalize(faces), targets, teacher_maps

    @torch.no_grad()
    def prediction_step(
        self, model: nn.Module, inputs: dict[str, Tensor], *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor, Tensor]:
        inputs = self._prepare_inputs(inputs)
        logits = model(pixel_values=self.normalize(inputs["faces"] / 255)).logits.float()
        return compute_classification_loss(logits, inputs["targets"]), logits, inputs["labels"]

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            if self._unweighted_losses:
                logs["plain_loss"] = torch.stack(self._unweighted_losses).mean().item()
                self._unweighted_losses.clear()
            if getattr(self.base_model.config, "adaptive", False):
                counts = enumerate(self.base_model.kept_counts())  # as scalars, since trackers drop lists
                logs.update({f"kept_tokens_{block}": count for block, count in counts})
        super().log(logs, start_time)

    def collect_statistics(self) -> dict[str, Any]:
        counts = {"faces": len(self.train_dataset.split)}
        if self.unlabeled:
            counts["unlabeled_faces"] = len(self.unlabeled.crops)
        return counts | super().collect_statistics()

    def load_weights(self, checkpoint: str) -> None:
        if isinstance(self.model, PeftModel):
            Trainer._load_from_checkpoint(self, checkpoint)
        else:  # The Trainer matches keys as saved, and skips those that transformers or timm rename.
            self.model.load_state_dict(load_model(checkpoint)[0].state_dict())


def _compute_metrics(prediction: EvalPrediction) -> dict[str, float]:
    probabilities = torch.from_numpy(prediction.predictions).softmax(dim=1).numpy()
    scores = summarize(prediction.label_ids, probabilities, [str(i) for i in range(probabilities.shape[1])])
    return {name: scores[name] for name in ("count", *CLASSIFICATION_METRICS)}
