"""Detections to `Face` results: cropping, batched inference, and decoding the outputs."""

from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np
from PIL import Image

from hf_fer.inference.detection.base import Detection, Detector, FullImageDetector
from hf_fer.inference.media.image import LazyImage
from hf_fer.inference.pipeline.attribute_model import AttributeModel
from hf_fer.inference.pipeline.face_model import Classifier
from hf_fer.inference.pipeline.visibility import is_expression_visible
from hf_fer.inference.results import Face
from hf_fer.zoo.heads import ATTRIBUTES

# On a CPU, a batch whose activations exceed the cache is slower per face.
_CPU_BATCH_PIXELS, _GPU_BATCH_SIZE = 16 * 48 * 48, 64


class FaceCrop(NamedTuple):
    """One face at the expression model's size. `roll` is the rotation that cropping removed, in radians."""

    image: Image.Image
    roll: float


class FacePredictor:
    """Runs the expression model and the optional attribute model. It is thread-safe.

    The outputs of one face are a vector: the probability of each of `labels`, then each of `attributes`.
    """

    def __init__(
        self, classifier: Classifier, attribute_model: AttributeModel | None, batch_size: int | None
    ) -> None:
        self._classifier, self._attribute_model = classifier, attribute_model
        self.labels = classifier.labels
        self.attributes = tuple(ATTRIBUTES) if attribute_model else ()
        is_cpu = classifier.device == "cpu"
        cpu_batch_size = max(1, _CPU_BATCH_PIXELS // classifier.spec.size**2)
        self.batch_size = batch_size or (cpu_batch_size if is_cpu else _GPU_BATCH_SIZE)
        # On a CPU, detection dominates, so by default a photo's result does not wait for other photos.
        self.batches_across_photos = bool(batch_size) or not is_cpu

    def crop_faces(
        self, detector: Detector, image: LazyImage, detections: Sequence[Detection]
    ) -> list[FaceCrop]:
        crops = detector.crop_faces(image, detections, self._classifier.spec)
        return [FaceCrop(crop, detection.roll) for crop, detection in zip(crops, detections, strict=True)]

    def predict_outputs(self, crops: Sequence[FaceCrop]) -> list[np.ndarray]:
        """Return the output vector of each of `crops`, running at most `batch_size` at a time."""
        outputs: list[np.ndarray] = []
        for batch in batched(crops, self.batch_size):
            images, rolls = zip(*batch, strict=True)
            values = self._classifier.predict_probabilities(images)
            if self._attribute_model:
                values = np.hstack([values, self._attribute_model.predict_values(images, rolls)])
            outputs.extend(values)
        return outputs

    def unwrap_outputs(self, outputs: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Return `outputs` with each angle within 180 degrees of that in `reference`."""
        unwrapped = outputs.copy()
        for index, name in enumerate(self.attributes, len(self.labels)):
            unwrapped[index] = ATTRIBUTES[name].unwrap_value(outputs[index], reference[index])
        return unwrapped

    def build_face(
        self,
        outputs: np.ndarray,
        detector: Detector,
        detection: Detection,
        image_size: tuple[int, int],
        track: int | None = None,
    ) -> Face:
        """Decode `outputs`. The face is uncertain if its score is low or its expression is not visible."""
        class_count = len(self.labels)
        probabilities, top_index = outputs[:class_count].round(7).tolist(), outputs[:class_count].argmax()
        is_detected = not isinstance(detector, FullImageDetector)
        is_visible = not is_detected or is_expression_visible(detection, image_size, detector)
        coordinates = [round(value, 1) for value in detection.landmarks or ()]
        return Face(
            label=self.labels[top_index],
            score=probabilities[top_index],
            probabilities=dict(zip(self.labels, probabilities, strict=True)),
            uncertain=not (probabilities[top_index] >= self._classifier.uncertain_below and is_visible),
            box=detection.clip_box(image_size),
            track=track,
            detection_score=round(detection.score, 4) if is_detected else None,
            landmarks=tuple(zip(coordinates[::2], coordinates[1::2], strict=True)) or None,
            attributes={
                name: ATTRIBUTES[name].normalize_value(value)
                for name, value in zip(self.attributes, outputs[class_count:].tolist(), strict=True)
            },
        )
