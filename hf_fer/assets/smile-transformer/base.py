"""The interface of all architectures: one configuration base, one `forward`, one output."""

import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.utils import ModelOutput, can_return_tuple

from .blocks import checkpoint_block, list_attention_modules, list_blocks, record_attentions
from .label_loading import wrap_load_adapter
from .loss import compute_loss

# The class for each Auto class is named by the architecture's prefix and this suffix.
AUTO_CLASS_SUFFIXES = {
    "AutoModelForImageClassification": "ForImageClassification",
    "AutoModel": "Model",
    "AutoBackbone": "Backbone",
}


class FerConfig(PreTrainedConfig):
    """A subclass declares annotated fields, and validates them in `check`."""

    default_labels: ClassVar[tuple[str, ...]] = (
        "neutral",
        "happiness",
        "surprise",
        "sadness",
        "anger",
        "disgust",
        "fear",
    )

    image_size: int = 224
    grayscale: bool = False  # convert the input to luma, for models trained on gray images
    flip_averaging: bool = False  # in eval mode, average the pooled features with those of the flipped input

    # The stages that `AutoBackbone` returns. They are not fields, so they are saved only when set.
    out_features = None
    out_indices = None

    @property
    def stage_channels(self) -> dict[str, int]:
        """The name and channel count of each hidden state."""
        return {}

    @property
    def stage_names(self) -> list[str]:
        return list(self.stage_channels)

    def __post_init__(self, **kwargs: Any) -> None:
        if self.id2label is None and "num_labels" not in kwargs:  # type: ignore[has-type]
            self.id2label = dict(enumerate(self.default_labels))
            self.label2id = {name: index for index, name in enumerate(self.default_labels)}
        super().__post_init__(**kwargs)
        self.check()

    def __setattr__(self, name: str, value: Any) -> None:
        """Clear the settings that `value` supersedes."""
        if name in ("out_features", "out_indices") and value is not None:
            self.__dict__.pop("out_indices" if name == "out_features" else "out_features", None)
        # New labels, as from `num_labels=3`, may replace a class that `label_groups` names.
        if name == "id2label" and value and (groups := getattr(self, "label_groups", None)):
            removed_labels = set((getattr(self, "id2label", None) or {}).values()) - set(value.values())
            if any(removed_labels.intersection(labels) for labels in groups.values()):
                super().__setattr__("label_groups", None)
        super().__setattr__(name, value)

    def check(self) -> None:
        """Raise `ValueError` if no model can be built from these settings."""

    def require(self, condition: bool, problem: str) -> None:
        if not condition:
            raise ValueError(f"Invalid {type(self).__name__}: {problem}.")

    def require_positive(self, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            self.require(isinstance(value, int | float) and value > 0, f"{name}={value!r} is not positive")

    def require_per_stage(self, stage_count: int, *names: str) -> None:
        for name in names:
            values = getattr(self, name)
            self.require(
                isinstance(values, list | tuple)
                and len(values) == stage_count
                and all(isinstance(value, int) and value > 0 for value in values),
                f"{name}={values!r} is not a list of {stage_count} positive integers",
            )


class Encoding(NamedTuple):
    """What a model computes before its classifier. `FerOutput` describes the fields they share."""

    pooled: Tensor  # (B, C)
    hidden_states: tuple[Tensor, ...]
    kept_tokens: tuple[Tensor, ...] | None = None
    penalty: Tensor | None = None
    last_hidden_state: Tensor | None = None  # what `pooled` is computed from, if not the last hidden state
    attentions: tuple[Tensor, ...] | None = None


@dataclass
class FerOutput(ModelOutput):
    """The result of `forward`.

    Attributes:
        loss: With `labels`: the loss for `config.problem_type`, plus `penalty`.
        logits: (B, classes).
        hidden_states: On request: feature maps (B, C, H, W), from early to late. The logits are computed
            from the last one, so it is the map to explain them with.
        attentions: On request: the weights (B * windows, heads, T, T) of each attention block.
        kept_tokens: With the hidden states of a model that prunes: for each block, the row-major positions
            (B, K) on the last map of the tokens that it kept.
        penalty: In training, for a model that prunes: the token budget term of the loss.
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    hidden_states: tuple[Tensor, ...] | None = None
    attentions: tuple[Tensor, ...] | None = None
    kept_tokens: tuple[Tensor, ...] | None = None
    penalty: Tensor | None = None


def compute_luma(pixel_values: Tensor) -> Tensor:
    """Convert RGB images (B, 3, H, W) to ITU-R BT.601 luma (B, 1, H, W)."""
    red, green, blue = pixel_values.split(1, dim=1)
    return 0.299 * red + 0.587 * green + 0.114 * blue


def freeze_batch_norm_statistics(model: nn.Module) -> None:
    """Put frozen BatchNorm layers in eval mode: an adapter does not save their statistics if they move."""
    for module in model.modules():
        if isinstance(module, _BatchNorm) and module.affine and not module.weight.requires_grad:
            module.eval()


def is_exported_graph(path: Path) -> bool:
    """Return whether an ONNX file has the producer, tensor and node names that `hf-fer export` writes."""
    graph = path.read_bytes()
    return all(name in graph for name in (b"pytorch", b"pixel_values", b"logits", b"batch", b"/model/"))


def mark_zero_init(layer: nn.Module) -> nn.Module:
    """Mark a layer whose weight is initialised to zero."""
    layer.is_zero_initialized = True  # type: ignore[assignment]
    return layer


class FerPreTrainedModel(PreTrainedModel):
    """A subclass builds its layers and a Linear `classifier`, calls `post_init()`, and defines `encode`."""

    main_input_name = "pixel_values"
    input_modalities = ("image",)
    accepts_loss_kwargs = False  # the loss is a mean, so the Trainer must average over accumulation steps
    supports_gradient_checkpointing = True
    _supports_sdpa = True

    encodes_with_classifier = False
    _is_attention_fused: bool | None = None
    progress = 1.0  # the completed fraction of optimizer steps; the trainer sets it

    load_adapter = wrap_load_adapter(PreTrainedModel.load_adapter)

    def __init__(self, config: FerConfig) -> None:
        config.check()  # `from_pretrained` overrides settings after the configuration has checked itself
        super().__init__(config)

    def post_init(self) -> None:
        super().post_init()
        self._set_fused_attention(self.config._attn_implementation != "eager")

    def encode(self, pixel_values: Tensor) -> Encoding:
        raise NotImplementedError

    def get_added_modules(self) -> list[str]:
        """The modules, besides the classifier, that no pretrained backbone has. Adapters train these."""
        return []

    @can_return_tuple
    def forward(
        self,
        pixel_values: Tensor,
        labels: Tensor | None = None,
        sample_weight: Tensor | None = None,
        output_hidden_states: bool | None = None,
        output_attentions: bool | None = None,
    ) -> FerOutput:
        """Classify normalised RGB faces (B, 3, S, S). `compute_loss` describes the `labels`."""
        encoding = self.run_encoder(pixel_values, output_attentions)
        logits = self.classifier(encoding.pooled)

        loss = None
        if labels is not None:
            loss = compute_loss(self.config, logits, labels, sample_weight)
            if encoding.penalty is not None:
                loss = loss + encoding.penalty

        hidden_states = self.select_hidden_states(encoding, output_hidden_states)
        return FerOutput(
            loss=loss,
            logits=logits,
            hidden_states=hidden_states,
            attentions=encoding.attentions,
            kept_tokens=encoding.kept_tokens if hidden_states else None,
            penalty=encoding.penalty,
        )

    def run_encoder(self, pixel_values: Tensor, output_attentions: bool | None = None) -> Encoding:
        """Validate `pixel_values`, and call `encode` with the configured attention implementation."""
        size = self.config.image_size
        if tuple(pixel_values.shape[1:]) != (3, size, size):
            raise ValueError(
                f"This model has image_size={size}, so pixel_values must have the shape "
                f"(batch, 3, {size}, {size}), not {tuple(pixel_values.shape)}."
            )
        if self.config.grayscale:
            pixel_values = torch.cat([compute_luma(pixel_values)] * 3, dim=1)
        pixel_values = pixel_values.to(self.dtype)

        if output_attentions is None:
            output_attentions = self.config.output_attentions
        # SDPA returns no weights. The flag is not reset afterwards: checkpointing must recompute with it.
        is_fused = self.config._attn_implementation != "eager" and not output_attentions
        if is_fused != self._is_attention_fused:
            self._set_fused_attention(is_fused)
        if output_attentions:
            with record_attentions(self) as attentions:
                encoding = self.encode(pixel_values)
            encoding = encoding._replace(attentions=tuple(attentions))
        else:
            encoding = self.encode(pixel_values)
        if self.config.flip_averaging and not self.training:
            flipped = self.encode(pixel_values.flip(3))
            encoding = encoding._replace(pooled=(encoding.pooled + flipped.pooled) / 2)
        return encoding

    def select_hidden_states(
        self, encoding: Encoding, is_requested: bool | None
    ) -> tuple[Tensor, ...] | None:
        """Return the hidden states if `is_requested` or, where that is None, the configuration says so."""
        if is_requested is None:
            is_requested = self.config.output_hidden_states
        return encoding.hidden_states if is_requested else None

    def _set_fused_attention(self, is_fused: bool) -> None:
        for attention in list_attention_modules(self):
            attention.fused_attn = is_fused
        self._is_attention_fused = is_fused

    def _set_gradient_checkpointing(self, *args: Any, **kwargs: Any) -> None:
        super()._set_gradient_checkpointing(*args, **kwargs)
        for block in list_blocks(self):
            checkpoint = block._gradient_checkpointing_func
            block._gradient_checkpointing_func = partial(checkpoint_block, block, checkpoint)

    def enable_input_require_grads(self) -> None:
        """Do nothing: PEFT calls this for reentrant checkpointing, which `checkpoint_block` handles."""
        self._require_grads_hooks: list[Any] = []

    @classmethod
    def get_auto_classes(cls) -> dict[str, type["FerPreTrainedModel"]]:
        """Return the classes of this architecture, by the name of the Auto class that loads each."""
        module, prefix = sys.modules[cls.__module__], cls.config_class.__name__.removesuffix("Config")
        return {
            auto_class: getattr(module, prefix + suffix)
            for auto_class, suffix in AUTO_CLASS_SUFFIXES.items()
            if hasattr(module, prefix + suffix)
        }

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        freeze_batch_norm_statistics(self)
        return self

    def save_pretrained(self, save_directory: str | Path, *args: Any, **kwargs: Any) -> None:
        """Also removes the ONNX file that `hf-fer export` made from the earlier weights."""
        onnx_path = Path(save_directory, "model.onnx")
        if onnx_path.is_file() and not is_exported_graph(onnx_path):
            raise FileExistsError(
                f"{onnx_path} was not written by `hf-fer export`, and `hf-fer predict` would run it "
                "in place of the new weights. Move it, or choose another save_directory."
            )
        if self._auto_class:  # transformers would list only this class as remote code
            module_name = type(self).__module__.rpartition(".")[2]
            self.config.auto_map = (getattr(self.config, "auto_map", None) or {}) | {
                auto_class: f"{module_name}.{model_class.__name__}"
                for auto_class, model_class in self.get_auto_classes().items()
            }
        super().save_pretrained(save_directory, *args, **kwargs)
        onnx_path.unlink(missing_ok=True)

    def _init_weights(self, module: nn.Module) -> None:
        # In here transformers makes `nn.init` skip the tensors that came from a checkpoint. It may not call
        # this at all for a module without tensors of its own, so each rule is about the tensor's owner.
        if isinstance(module, nn.Linear | nn.LayerNorm | nn.BatchNorm2d):
            super()._init_weights(module)
        elif isinstance(module, nn.Conv2d | nn.PReLU) or type(module).__module__.startswith(__package__):
            getattr(module, "reset_parameters", lambda: None)()
        if getattr(module, "is_zero_initialized", False):
            nn.init.zeros_(module.weight)  # type: ignore[arg-type]
        if hasattr(module, "init_non_persistent_buffers"):  # timm's; `from_pretrained` leaves them unset
            module.init_non_persistent_buffers()  # type: ignore[operator]
