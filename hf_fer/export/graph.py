"""Export of a torch model as a float32 ONNX graph."""

import copy
import io
import json
import warnings
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from hf_fer.errors import HfFerError
from hf_fer.onnx_runtime import open_session

INPUT_NAME, OUTPUT_NAME = "pixel_values", "logits"
OPSET = 20  # the first with a GELU operator


class _LogitsOnly(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.flip_averaging = getattr(getattr(model, "config", None), "flip_averaging", False)
        if self.flip_averaging:  # traced as one batch, since two passes would store each int8 weight twice
            model.config.flip_averaging = False

    def forward(self, pixel_values: Tensor) -> Tensor:
        if not self.flip_averaging:
            return self.model(pixel_values=pixel_values).logits
        logits = self.model(pixel_values=torch.cat([pixel_values, pixel_values.flip(3)])).logits
        return logits.reshape(2, -1, int(logits.shape[1])).mean(dim=0)


class _ArithmeticPReLU(nn.Module):
    """ONNX Runtime's own PReLU branches on every element, and takes a third of IR-50's time in int8."""

    def __init__(self, slope: Tensor) -> None:
        super().__init__()
        self.slope = slope.detach()[:, None, None]
        self.slope_complement = 1 - self.slope

    def forward(self, features: Tensor) -> Tensor:
        return features * self.slope + features.relu() * self.slope_complement


def export_float_graph(model: Any, size: int) -> bytes:
    """Return the serialized graph from `pixel_values` (batch, 3, size, size) to `logits`."""
    export_model = (
        model.prepare_for_export() if hasattr(model, "prepare_for_export") else copy.deepcopy(model)
    )
    for sequential in [module for module in export_model.modules() if isinstance(module, nn.Sequential)]:
        for index, (previous, layer) in enumerate(pairwise([*sequential]), start=1):
            if isinstance(layer, nn.PReLU) and isinstance(previous, nn.Conv2d | nn.BatchNorm2d):
                sequential[index] = _ArithmeticPReLU(layer.weight)

    file = io.BytesIO()
    # The tracing exporter is many times as fast as the newer one, and records no file paths. It warns that
    # sizes and the learned K become constants, as intended; the parity check catches other errors.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        try:
            torch.onnx.export(
                _LogitsOnly(export_model).eval(),
                (torch.zeros(2, 3, size, size),),
                file,  # type: ignore[arg-type]
                input_names=[INPUT_NAME],
                output_names=[OUTPUT_NAME],
                dynamic_axes={INPUT_NAME: {0: "batch"}, OUTPUT_NAME: {0: "batch"}},
                opset_version=OPSET,
                dynamo=False,
            )
        except RuntimeError as error:
            raise HfFerError(
                f"{type(model).__name__} cannot be expressed in ONNX ({str(error).splitlines()[0]}). "
                "It still runs under torch, without exporting."
            ) from error
    return file.getvalue()


def add_metadata(graph: bytes, metadata: Mapping[str, Any]) -> bytes:
    """Return `graph` with each value of `metadata` as JSON in its `metadata_props`."""
    model = onnx.load_from_string(graph)
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    return model.SerializeToString()


def create_graph_runner(graph: bytes) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from `pixel_values` to logits, with the session options of `predict`."""
    session = open_session(graph, "cpu")
    return lambda pixel_values: session.run([OUTPUT_NAME], {INPUT_NAME: pixel_values})[0]
