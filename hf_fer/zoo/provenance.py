"""What an ONNX file was exported from, and whether the files beside it still match. Needs no torch."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hf_fer.errors import HfFerError
from hf_fer.filesystem import compute_sha256, read_json
from hf_fer.zoo.metadata import CONFIG_FILE, ONNX_FILE
from hf_fer.zoo.registry import find_bundled_model
from hf_fer.zoo.resolve import find_local_directory, resolve_model_directory

# Keys of the ONNX file's `metadata_props`. Each value is a JSON object.
WEIGHTS_KEY, SETTINGS_KEY, LABELS_KEY = "weights_sha256", "settings_sha256", "id2label"

# One pattern per checkpoint format, in the order of `load_model`'s preference.
WEIGHT_PATTERNS = (
    "adapter_model.safetensors",
    "adapter_model.bin",
    "model.safetensors",
    "model-*-of-*.safetensors",
    "pytorch_model.bin",
    "pytorch_model-*-of-*.bin",
)
SAFETENSORS_PATTERNS = tuple(pattern for pattern in WEIGHT_PATTERNS if pattern.endswith(".safetensors"))

# The keys of config.json that do not affect the graph.
_NON_GRAPH_KEYS = {
    *("id2label", "label2id", "label_groups", "uncertain_below", "problem_type", "grad_cam_stage"),
    *("architectures", "auto_map", "dtype", "transformers_version", "_name_or_path"),
}
_HEAD_BIAS_KEYS = ("classifier.bias", "base_model.model.classifier.bias")


def find_weight_files(directory: Path) -> list[Path]:
    """Return the files of the checkpoint that `load_model` would read from `directory`."""
    return next((paths for pattern in WEIGHT_PATTERNS if (paths := sorted(directory.glob(pattern)))), [])


def compute_provenance(directory: Path) -> dict[str, dict[str, str]]:
    """Return the digests that an ONNX file exported from `directory` records."""
    config_path = directory / CONFIG_FILE
    return {
        WEIGHTS_KEY: _hash_weights(directory),
        SETTINGS_KEY: _hash_settings(read_json(config_path)) if config_path.is_file() else {},
    }


def is_onnx_stale(model: str, directory: Path, metadata: Mapping[str, str]) -> bool:
    """Return whether the weights or settings of `model` differ from those of its ONNX file.

    Args:
        model: The directory or Hub id that resolved to `directory`.
        metadata: The ONNX file's `metadata_props`.
    """
    if find_bundled_model(directory):
        return False
    hub_id = None if find_local_directory(model) else model
    if WEIGHTS_KEY not in metadata:
        if hub_id:
            with suppress(HfFerError):  # offline, the cache may hold the ONNX file only
                resolve_model_directory(hub_id, SAFETENSORS_PATTERNS)
        return _has_different_head(directory)
    settings = _hash_settings(read_json(directory / CONFIG_FILE))
    if any(settings.get(key, digest) != digest for key, digest in json.loads(metadata[SETTINGS_KEY]).items()):
        return True
    recorded_digests = json.loads(metadata[WEIGHTS_KEY])
    if hub_id:
        directory = resolve_model_directory(hub_id, [*SAFETENSORS_PATTERNS, *recorded_digests])
    digests = _hash_weights(directory)  # empty where only the ONNX file was deployed
    return bool(digests) and digests != recorded_digests


def _hash_weights(directory: Path) -> dict[str, str]:
    return {path.name: compute_sha256(path) for path in find_weight_files(directory)}


def _hash_settings(config: Mapping[str, Any]) -> dict[str, str]:
    return {
        key: hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
        for key, value in config.items()
        if key not in _NON_GRAPH_KEYS
    }


def _has_different_head(directory: Path) -> bool:
    """Check an ONNX file without digests: it holds `classifier.bias` verbatim, which training changes."""
    for path in find_weight_files(directory):
        if path.suffix == ".safetensors" and (bias := _read_head_bias(path)):
            graph = (directory / ONNX_FILE).read_bytes()
            return b"/model/classifier/" in graph and bias not in graph
    return False


def _read_head_bias(path: Path) -> bytes | None:
    """Return the raw float32 bias, if the file has one. The base install has no `safetensors` package."""
    with path.open("rb") as file, suppress(ValueError):  # a Git LFS pointer has no JSON header
        header_size = min(int.from_bytes(file.read(8), "little"), path.stat().st_size)
        header = json.loads(file.read(header_size))
        for key in _HEAD_BIAS_KEYS:
            if key in header and header[key]["dtype"] == "F32":
                start, end = header[key]["data_offsets"]
                file.seek(8 + header_size + start)
                return file.read(end - start)
    return None
