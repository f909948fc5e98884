"""Operations on a model's repeated blocks: gradient checkpointing, and access to attention.

A block is a `GradientCheckpointingLayer`. An attention module follows timm: `fused_attn` selects the SDPA
kernel, and otherwise its `softmax` submodule outputs the attention weights.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from transformers.modeling_layers import GradientCheckpointingLayer


def list_blocks(model: nn.Module) -> list[Any]:
    return [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]


def list_attention_modules(model: nn.Module) -> list[Any]:
    return [module for module in model.modules() if hasattr(module, "fused_attn")]


@contextmanager
def record_attentions(model: nn.Module) -> Iterator[list[Tensor]]:
    """Yield a list that, on exit, holds one tensor (B * windows, heads, T, T) per attention block."""
    thread_id = threading.get_ident()
    attentions: list[Tensor] = []
    weights_by_block: dict[nn.Module, list[Tensor]] = {}

    def record_weights(block: nn.Module, softmax: nn.Module, inputs: Any, weights: Tensor) -> None:
        if threading.get_ident() == thread_id:
            weights_by_block.setdefault(block, []).append(weights)

    with ExitStack() as hooks:
        for block in list_blocks(model):
            for attention in list_attention_modules(block):
                hooks.enter_context(attention.softmax.register_forward_hook(partial(record_weights, block)))
        yield attentions
    # CSWin splits the heads of a block between two modules.
    attentions.extend(
        torch.cat(weights, dim=1) if len(weights) > 1 else weights[0] for weights in weights_by_block.values()
    )


def checkpoint_block(
    block: nn.Module, checkpoint: Callable[..., Any], forward: Callable[..., Any], inputs: Tensor, *args: Any
) -> Any:
    """Call `checkpoint(forward, inputs, *args)`, updating the BatchNorm statistics of `block` only once."""
    if torch.compiler.is_compiling():  # a compiled backward pass repeats no side effect
        return checkpoint(forward, inputs, *args)
    if getattr(checkpoint, "keywords", {}).get("use_reentrant") and not inputs.requires_grad:
        inputs = inputs.detach().requires_grad_()  # otherwise an adapter after frozen layers gets no gradient
    is_recomputation = False

    def run_forward(*args: Any) -> Any:
        nonlocal is_recomputation
        with _discard_statistics_updates(block) if is_recomputation else nullcontext():
            is_recomputation = True
            return forward(*args)

    return checkpoint(run_forward, inputs, *args)


@contextmanager
def _discard_statistics_updates(block: nn.Module) -> Iterator[None]:
    # Swap the buffers: restoring their values in place would invalidate the tensors that autograd saved.
    norms = [module for module in block.modules() if isinstance(module, _BatchNorm)]
    buffers = [(norm, name, buffer) for norm in norms for name, buffer in norm.named_buffers()]
    for norm, name, buffer in buffers:
        setattr(norm, name, buffer.clone())
    try:
        yield
    finally:
        for norm, name, buffer in buffers:
            setattr(norm, name, buffer)
