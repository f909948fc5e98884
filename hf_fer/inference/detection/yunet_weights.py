"""Downloading YuNet's ONNX file, and preparing it for ONNX Runtime."""

import hashlib
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from huggingface_hub import constants

from hf_fer.errors import HfFerError
from hf_fer.filesystem import write_atomically
from hf_fer.inference.detection.network import STRIDES

REPOSITORY = "opencv/face_detection_yunet"
FILE_NAME = "face_detection_yunet_2023mar.onnx"
SHA256 = "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4"

_AUTO_DOWNLOAD_TIMEOUT_SECONDS = 4
_RETRY_AFTER_SECONDS = 3600
_REMEDY = f"Pass a copy of {FILE_NAME} as --detector or in HF_FER_DETECTOR."
_OUTPUT_NAMES = [f"{part}_{stride}" for part in ("cls", "obj", "bbox", "kps") for stride in STRIDES]
# The fields of ONNX's format that `_rewrite_graph` uses; protobuf preserves the others.
# The `onnx` package would add 24 MB to the base install.
_ONNX_SCHEMA = """
name: "onnx_subset"
message_type {name: "Model" field {name: "graph" number: 7 type_name: "Graph"}}
message_type {
  name: "Graph"
  field {name: "input" number: 11 label: LABEL_REPEATED type_name: "Value"}
  field {name: "output" number: 12 label: LABEL_REPEATED type_name: "Value"}
  field {name: "value_info" number: 13 label: LABEL_REPEATED type_name: "Value"}
}
message_type {
  name: "Value"
  field {name: "name" number: 1 type: TYPE_STRING}
  field {name: "type" number: 2 type_name: "Type"}
}
message_type {name: "Type" field {name: "tensor_type" number: 1 type_name: "Tensor"}}
message_type {name: "Tensor" field {name: "shape" number: 2 type_name: "Shape"}}
message_type {name: "Shape" field {name: "dim" number: 1 label: LABEL_REPEATED type_name: "Dimension"}}
message_type {
  name: "Dimension"
  oneof_decl {name: "value"}
  field {name: "dim_value" number: 1 type: TYPE_INT64 oneof_index: 0}
  field {name: "dim_param" number: 2 type: TYPE_STRING oneof_index: 0}
}
"""


def find_cached_weights() -> Path | None:
    """Return the file in the Hub's cache. Calling huggingface_hub would import its HTTP stack."""
    snapshots = Path(constants.HF_HUB_CACHE, f"models--{REPOSITORY.replace('/', '--')}", "snapshots")
    return next((file for file in snapshots.glob(f"*/{FILE_NAME}") if _is_intact(file)), None)


def download_weights_if_online() -> Path:
    """Download with a short wait, and after a failure do not wait again for an hour."""
    failure = _get_cache_directory() / f"unreachable-{_compute_digest(constants.ENDPOINT.encode())[:12]}"
    if failure.exists() and 0 <= time.time() - failure.stat().st_mtime < _RETRY_AFTER_SECONDS:
        raise HfFerError(f"YuNet could not be downloaded lately; --detector yunet tries again. {_REMEDY}")
    try:
        return download_weights(_AUTO_DOWNLOAD_TIMEOUT_SECONDS)
    except HfFerError:
        if not constants.HF_HUB_OFFLINE:
            _write_cache_file(failure, b"")
        raise


def download_weights(timeout_seconds: float) -> Path:
    """Download YuNet into the Hub's cache and verify its checksum."""
    if constants.HF_HUB_OFFLINE:
        raise HfFerError(f"YuNet is not in the cache, and HF_HUB_OFFLINE is set. {_REMEDY}")
    from huggingface_hub import hf_hub_download

    future: Future[str] = Future()

    def fetch_file() -> None:
        try:
            future.set_result(hf_hub_download(REPOSITORY, FILE_NAME, token=False, force_download=True))
        except Exception as error:
            future.set_exception(error)

    # The client retries for minutes and has no overall timeout, so it runs in a daemon thread.
    threading.Thread(target=fetch_file, daemon=True).start()
    try:
        file = Path(future.result(timeout_seconds))
    except Exception as error:
        raise HfFerError(f"YuNet could not be downloaded from {constants.ENDPOINT}. {_REMEDY}") from error
    if not _is_intact(file):
        raise HfFerError(f"The YuNet file from {constants.ENDPOINT} has the wrong checksum. {_REMEDY}")
    return file


def make_input_size_dynamic(file: Path) -> bytes:
    """Return the graph in `file` with a dynamic input size. It is cached: importing protobuf is slow."""
    original = file.read_bytes()
    for cached_file in _get_cache_directory().glob(f"yunet-2-{_compute_digest(original)[:16]}-*.onnx"):
        with suppress(OSError):
            if cached_file.stem.endswith(_compute_digest(prepared := cached_file.read_bytes())[:16]):
                return prepared
    try:
        prepared = _rewrite_graph(original)
    except Exception as error:  # protobuf's errors, or a graph without YuNet's outputs
        raise HfFerError(f"{file} is not YuNet. Use {FILE_NAME} from the Hub's {REPOSITORY}.") from error
    _write_cache_file(
        _get_cache_directory()
        / f"yunet-2-{_compute_digest(original)[:16]}-{_compute_digest(prepared)[:16]}.onnx",
        prepared,
    )
    return prepared


def _rewrite_graph(original: bytes) -> bytes:
    """Make the input size dynamic, and remove the shapes that depend on it."""
    from google.protobuf import descriptor_pb2, message_factory, text_format

    schema = text_format.Parse(_ONNX_SCHEMA, descriptor_pb2.FileDescriptorProto())
    model = message_factory.GetMessages([schema])["Model"].FromString(original)
    graph = model.graph
    if [output.name for output in graph.output] != _OUTPUT_NAMES:
        raise ValueError(f"expected the outputs {_OUTPUT_NAMES}")
    for axis, name in ((2, "height"), (3, "width")):
        graph.input[0].type.tensor_type.shape.dim[axis].dim_param = name
    for output in graph.output:
        output.type.tensor_type.ClearField("shape")
    graph.ClearField("value_info")
    return model.SerializeToString()


def _get_cache_directory() -> Path:
    return Path(constants.HF_ASSETS_CACHE, "hf-fer")


def _write_cache_file(file: Path, content: bytes) -> None:
    with suppress(OSError), write_atomically(file) as temporary_path:  # the cache is optional
        temporary_path.write_bytes(content)


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _is_intact(file: Path) -> bool:
    return file.is_file() and _compute_digest(file.read_bytes()) == SHA256
