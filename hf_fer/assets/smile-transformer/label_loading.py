"""Making transformers' `load_adapter`, and so `pipeline`, apply the labels in an adapter's config.json.

transformers reads only the base model's configuration, which gives an adapter's head the wrong class names.
"""

import functools
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from torch import nn
from transformers.utils import cached_file

BASE_DIGEST = "base_model_sha256"  # the key that marks the config.json of an adapter from `save_model`
_DOWNLOAD_OPTIONS = ("cache_dir", "local_files_only", "revision", "subfolder", "token")


def wrap_load_adapter(load_adapter: Callable[..., Any]) -> Callable[..., Any]:
    """Return `load_adapter`, extended so that a model's first adapter sets its labels."""

    @functools.wraps(load_adapter)
    def load_with_labels(model: Any, peft_model_id: str | None = None, *args: Any, **kwargs: Any) -> Any:
        if peft_model_id and model.main_input_name == "pixel_values" and not model._hf_peft_config_loaded:
            options = {
                **(getattr(kwargs.get("load_config"), "download_kwargs", None) or {}),
                **kwargs,
                **(kwargs.get("adapter_kwargs") or {}),
            }
            config_path = cached_file(
                peft_model_id,
                "config.json",
                _raise_exceptions_for_missing_entries=False,
                _raise_exceptions_for_connection_errors=False,
                **{name: options[name] for name in _DOWNLOAD_OPTIONS if options.get(name)},
            )
            if config_path and BASE_DIGEST in (settings := json.loads(Path(config_path).read_bytes())):
                _apply_labels(model, settings, peft_model_id)
        return load_adapter(model, peft_model_id, *args, **kwargs)

    return load_with_labels


def _apply_labels(model: Any, settings: Mapping[str, Any], adapter_id: str) -> None:
    config = model.config
    base_size = getattr(config, "image_size", None)
    if base_size and settings.get("image_size", base_size) != base_size:
        raise ValueError(
            f"Adapter {adapter_id} has image_size={settings['image_size']}, but its base has {base_size}. "
            "Open it with hf_fer.checkpoint.load_model, which resizes the base."
        )
    id2label = {int(index): label for index, label in settings["id2label"].items()}
    if len(id2label) != config.num_labels:
        name, head = [item for item in model.named_modules() if isinstance(item[1], nn.Linear)][-1]
        resized_head = nn.Linear(head.in_features, len(id2label), head.bias is not None)
        model.set_submodule(name, resized_head.to(head.weight))
    config.id2label, config.label2id = id2label, {label: index for index, label in id2label.items()}
    config.problem_type = settings.get("problem_type")
    for key in ("uncertain_below", "label_groups"):
        if key in settings or hasattr(config, key):
            setattr(config, key, settings.get(key))
