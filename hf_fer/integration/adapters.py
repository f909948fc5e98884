"""Loading the adapters of `save_model` through `pipeline`, the Auto classes and `AutoPeftModel`.

Unaided, these resolve a base only by Hub id, ignore the adapter's labels and input size, and take a local
adapter with a config.json for a full model.
"""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from peft import AutoPeftModel, PeftModel
from peft.auto import get_default_import_allowlist
from transformers import AutoModelForImageClassification, pipelines
from transformers.utils import cached_file, find_adapter_config_file

from hf_fer.filesystem import read_json
from hf_fer.integration.patching import override_from_pretrained
from hf_fer.zoo.metadata import ADAPTER_CONFIG_FILE, CONFIG_FILE

_DOWNLOAD_OPTIONS = ("cache_dir", "force_download", "local_files_only", "revision", "token")
_PUSH_OPTIONS = ("commit_message", "create_pr", "private", "token")
_PEFT_OPTIONS = ("adapter_name", "is_trainable", "config")


def install_adapter_loaders() -> None:
    override_from_pretrained(AutoModelForImageClassification, _load_classifier)
    override_from_pretrained(AutoPeftModel, _load_peft_model)
    pipelines.find_adapter_config_file = _find_stock_adapter_config


def _is_saved_adapter(name_or_path: str | Path | None, options: Mapping[str, Any]) -> bool:
    """Return whether `name_or_path` is an adapter that `save_model` wrote."""
    from hf_fer.models.label_loading import BASE_DIGEST

    download_options = _select_download_options(options)
    if options.get("subfolder") or not find_adapter_config_file(name_or_path, **download_options):
        return False
    config_path = cached_file(
        name_or_path,
        CONFIG_FILE,
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
        **download_options,
    )
    return config_path is not None and BASE_DIGEST in read_json(Path(config_path))


def _select_download_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in _DOWNLOAD_OPTIONS if options.get(name) is not None}


def _find_stock_adapter_config(name_or_path: str, **options: Any) -> str | None:
    """Hide hf-fer adapters from `pipeline`, which then reads their configuration and image processor."""
    if _is_saved_adapter(name_or_path, options):
        return None
    return find_adapter_config_file(name_or_path, **options)


def _load_classifier(
    load_stock: Callable[..., Any], name_or_path: str | Path, *args: Any, **kwargs: Any
) -> Any:
    if not _is_saved_adapter(name_or_path, kwargs):
        return load_stock(name_or_path, *args, **kwargs)
    adapter_name, output_loading_info = (
        kwargs.pop("adapter_name", None),
        kwargs.pop("output_loading_info", False),
    )
    model, directory, save_adapter = _load_base(name_or_path, kwargs)
    loading_info = model.load_adapter(directory, adapter_name)
    model.save_pretrained = functools.partial(save_adapter, model)
    return (model, loading_info.to_dict()) if output_loading_info else model


def _load_peft_model(
    load_stock: Callable[..., Any], name_or_path: str | Path, *args: Any, **kwargs: Any
) -> Any:
    import hf_fer.ssf  # noqa: F401  (registers the method with PEFT)

    import_allowlist = kwargs.pop("import_allowlist", None)
    if not _is_saved_adapter(name_or_path, kwargs):
        if import_allowlist is None:
            import_allowlist = [*get_default_import_allowlist(), "hf_fer.models"]
        return load_stock(name_or_path, *args, import_allowlist=import_allowlist, **kwargs)
    peft_options = {name: kwargs.pop(name) for name in _PEFT_OPTIONS if name in kwargs}
    model, directory, save_adapter = _load_base(name_or_path, kwargs)
    peft_model: Any = PeftModel.from_pretrained(model, directory, *args, **peft_options)
    peft_model.save_pretrained = functools.partial(save_adapter, peft_model)
    return peft_model


def _save_adapter(
    model: Any, save_directory: str | Path, *args: Any, _spec: Any, _source: Any, **kwargs: Any
) -> None:
    """Call the stock `save_pretrained`, then add the labels, the input settings and the base's reference."""
    from hf_fer.checkpoint.saving import write_adapter_metadata
    from hf_fer.models.label_loading import BASE_DIGEST

    if kwargs.pop("push_to_hub", False):  # the stock method would upload before the labels are written
        repo_id = kwargs.pop("repo_id", Path(save_directory).name)
        push_options = {name: kwargs.pop(name) for name in _PUSH_OPTIONS if name in kwargs}
        model.save_pretrained(save_directory, *args, **kwargs)
        if kwargs.get("is_main_process", True):
            model.push_to_hub(repo_id, **push_options)
        return
    # PEFT looks up the base's config.json, and would send a reference such as `../base` to the Hub.
    for peft_config in getattr(model, "peft_config", {}).values():
        peft_config.base_model_name_or_path = _source.hub_id or str(_source.directory)
    type(model).save_pretrained(model, save_directory, *args, **kwargs)
    directory = Path(save_directory)
    if not kwargs.get("is_main_process", True) or not (directory / ADAPTER_CONFIG_FILE).is_file():
        return
    if (directory / CONFIG_FILE).is_file() and BASE_DIGEST not in read_json(directory / CONFIG_FILE):
        return  # the configuration belongs to a full model
    write_adapter_metadata(model, _spec, _source, directory, directory)
    _spec.save(directory)


def _load_base(name_or_path: str | Path, options: Mapping[str, Any]) -> tuple[Any, str, Callable[..., None]]:
    """Return the base model, with the `options` of `from_pretrained`, and the adapter's directory.

    The third value replaces `save_pretrained`, so that a saved copy loads like the original.
    """
    from hf_fer.checkpoint.loading import load_adapter_base
    from hf_fer.checkpoint.sources import resolve_checkpoint, suppress_transformers_logging
    from hf_fer.models.label_loading import BASE_DIGEST
    from hf_fer.ssf.statistics import register_batch_norm_freeze_hooks

    download_options = _select_download_options(options)
    directory = resolve_checkpoint(name_or_path, **download_options).resolve()
    with suppress_transformers_logging():
        base, spec = load_adapter_base(directory, str(name_or_path), **download_options)
    # A second `from_pretrained`, from memory, applies dtype, device_map and configuration overrides.
    ignored_options = (*_DOWNLOAD_OPTIONS, "adapter_kwargs", "code_revision", "config")
    model = type(base).from_pretrained(
        None,
        config=options.get("config") or str(directory),
        state_dict=base.state_dict(),
        **{name: value for name, value in options.items() if name not in ignored_options},
    )
    vars(model.config).pop(BASE_DIGEST, None)
    model.name_or_path = model.config.name_or_path = base.name_or_path
    register_batch_norm_freeze_hooks(model)
    return model, str(directory), functools.partial(_save_adapter, _spec=spec, _source=base.base_source)
