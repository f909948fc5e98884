"""Knowledge distillation: soft targets and feature maps from trained teacher models."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from hf_fer.checkpoint import load_model
from hf_fer.checkpoint.reconfigure import get_labels
from hf_fer.data.crop_dataset import FaceCropDataset
from hf_fer.data.transforms.functional import Normalize
from hf_fer.data.unlabeled import CropFile
from hf_fer.errors import HfFerError
from hf_fer.labels import normalize_label
from hf_fer.training.feature_loss import select_feature_maps
from hf_fer.training.recipe_schema import Distillation


class Teacher(nn.Module):
    """Maps faces in [0, 1] to logits, in the order of the student's classes."""

    def __init__(self, name: str, classes: Sequence[str], dtype: torch.dtype) -> None:
        super().__init__()
        model, spec = load_model(name)
        self.model: Any = model.to(dtype)
        self.normalize = Normalize(spec)
        label2id = {normalize_label(label): index for index, label in enumerate(get_labels(model.config))}
        if missing := [label for label in classes if normalize_label(label) not in label2id]:
            raise HfFerError(
                f"The teacher {name} lacks the classes {', '.join(missing)}. "
                "Train it on this dataset first, or name its recipe under `teachers`."
            )
        self.class_indices = nn.Buffer(torch.tensor([label2id[normalize_label(label)] for label in classes]))

    def forward(self, faces: Tensor, map_indices: Sequence[int] = ()) -> tuple[Tensor, list[Tensor]]:
        """Return the logits, and the hidden states at `map_indices`."""
        pixel_values = self.normalize(faces).to(self.model.dtype)
        output = self.model(pixel_values=pixel_values, output_hidden_states=bool(map_indices))
        maps = select_feature_maps(output.get("hidden_states"), map_indices, "teacher")
        return output.logits.float()[:, self.class_indices], maps


class Teachers(nn.Module):
    def __init__(
        self, names: Sequence[str], classes: Sequence[str], settings: Distillation, bf16: bool
    ) -> None:
        super().__init__()
        dtype = torch.bfloat16 if bf16 else torch.float32
        self.members = nn.ModuleList(Teacher(name, classes, dtype) for name in names)
        self.settings = settings
        self.eval()

    def get_input_sizes(self) -> list[int]:
        return [teacher.normalize.size for teacher in self.members]  # type: ignore[misc]

    @torch.no_grad()
    def blend_targets(self, faces: Tensor, targets: Tensor, step: int) -> tuple[Tensor, list[Tensor]]:
        """Return the blended targets, and the teacher's map for each of `feature_pairs`.

        The teachers are used round-robin. The loss is linear in the target, so this fits their mean.
        """
        teacher = self.members[step % len(self.members)]
        logits, maps = teacher(faces, [index for _, index in self.settings.feature_pairs])
        return targets.lerp(self._apply_temperature(logits), self.settings.weight), maps

    @torch.no_grad()
    def predict_soft_labels(self, faces: FaceCropDataset | CropFile, device: torch.device) -> Tensor:
        """Return the teachers' mean probabilities for each unaugmented face."""
        self.to(device)
        probabilities = [
            torch.cat(
                [self._apply_temperature(teacher(batch)[0]).cpu() for batch in faces.iterate_batches(device)]
            )
            for teacher in self.members
        ]
        return torch.stack(probabilities).mean(dim=0)

    def _apply_temperature(self, logits: Tensor) -> Tensor:
        """Return probabilities. Only a teacher is softened: the student is calibrated after training."""
        return (logits / self.settings.temperature).softmax(dim=-1)
