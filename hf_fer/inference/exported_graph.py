"""Opening the ONNX file of a model that has no torch fallback."""

from pathlib import Path

from onnxruntime import InferenceSession

from hf_fer.errors import HfFerError
from hf_fer.onnx_runtime import open_session
from hf_fer.zoo.metadata import ONNX_FILE
from hf_fer.zoo.provenance import is_onnx_stale


def open_exported_graph(model: str, directory: Path, device: str) -> InferenceSession:
    """Open the ONNX file in `directory`, which `model` resolved to. A missing or stale file is an error."""
    remedy = f"Run `hf-fer export --model {model} --dataset DATASET`."
    if not (directory / ONNX_FILE).is_file():
        raise HfFerError(f"{model} has no {ONNX_FILE}. {remedy}")
    session = open_session(directory / ONNX_FILE, device)
    if is_onnx_stale(model, directory, session.get_modelmeta().custom_metadata_map):
        raise HfFerError(f"The {ONNX_FILE} of {model} was exported from other weights. {remedy}")
    return session
