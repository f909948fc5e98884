"""Head pose and facial actions of face crops, under ONNX Runtime."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from hf_fer.errors import HfFerError
from hf_fer.filesystem import read_json
from hf_fer.inference.exported_graph import open_exported_graph
from hf_fer.preprocess import FaceSpec, to_pixel_values
from hf_fer.zoo.heads import ATTRIBUTES
from hf_fer.zoo.metadata import CONFIG_FILE, list_labels
from hf_fer.zoo.registry import ASSETS_DIRECTORY

BUNDLED_ATTRIBUTE_MODEL = str(ASSETS_DIRECTORY / "face-attributes")


class AttributeModel:
    """An exported `face_attributes` model. Its outputs are the `ATTRIBUTES`."""

    def __init__(self, model: str, directory: Path, device: str) -> None:
        config = read_json(directory / CONFIG_FILE)
        labels = tuple(list_labels(config.get("id2label", {})))
        if config.get("model_type") != "face_attributes" or labels != tuple(ATTRIBUTES):
            raise HfFerError(
                f"attributes={model!r} has model_type={config.get('model_type')!r} and labels "
                f"{labels}; expected 'face_attributes' and {tuple(ATTRIBUTES)}."
            )
        self._session = open_exported_graph(model, directory, device)
        self.spec = FaceSpec.load(directory)

    def predict_values(self, crops: Sequence[Image.Image], crop_rolls: Sequence[float]) -> np.ndarray:
        """Return (crops, attributes). `crop_rolls` are the rotations that cropping removed, in radians."""
        # Resizing the expression model's crop is as accurate as cropping again, and much faster.
        resized = [crop.resize((self.spec.size,) * 2, Image.Resampling.LANCZOS) for crop in crops]
        inputs = {"pixel_values": to_pixel_values(resized, self.spec)}
        values = self._session.run(["attributes"], inputs)[0].astype(np.float64)
        values[:, list(ATTRIBUTES).index("roll")] += np.degrees(crop_rolls)
        return values
