"""Low-rank adapters on the decoder, through peft."""

import copy
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from simtl.model.decoder import Decoder, same_logits, trial_logits
from simtl.model.simtlnet import SimTLNet


def add_lora(model: SimTLNet, rank: int, alpha: int, modules: Sequence[str]) -> None:
    """Freeze the language model, and adapt its layers of these names. Raises ValueError."""
    from peft import LoraConfig, inject_adapter_in_model

    decoder = model.decoder
    plain = copy.deepcopy(decoder, {id(weight): weight for weight in decoder.parameters()})
    config = LoraConfig(r=rank, lora_alpha=alpha, target_modules=list(modules))
    with warnings.catch_warnings():  # peft sees to transposed layers, and the merge to tied ones
        warnings.filterwarnings("ignore", ".*(fan_in_fan_out|tie_word_embeddings)")
        inject_adapter_in_model(config, getattr(decoder, "language_model", decoder))
    for weight in _adapter_weights(decoder):  # peft gives them their layer's dtype
        weight.data = weight.data.float()
    uses = Counter(id(weight) for _, weight in decoder.named_parameters(remove_duplicate=False))
    for _, layer, _, weight in list(_adapters(decoder)):
        if uses[id(weight)] > 1:  # a merge must not change the layer that it is tied to
            layer.base_layer = copy.deepcopy(layer.base_layer)
    if not _merges(decoder, plain, model.config.bart.width, size=0.2 * rank**0.5 / alpha):
        raise ValueError(
            f"the decoder also uses one of {', '.join(modules)} in a way that bypasses its "
            "adapter, so the saved model would differ from the trained one"
        )


@torch.no_grad()
def merged_weights(model: nn.Module, dtype: torch.dtype | None = None) -> dict[str, Tensor]:
    """The state dict of a model without adapters that computes the same.

    Adapted matrices are new tensors on the CPU, in `dtype` or else their own.
    """
    state = model.state_dict()
    weights = {n.replace(".base_layer", ""): w for n, w in state.items() if ".lora_" not in n}
    for name, layer, adapter, weight in _adapters(model):
        change = layer.get_delta_weight(adapter).cpu()
        weights[name] = (weights[name].cpu() + change).to(dtype or weight.dtype)
    return weights


@contextmanager
def merged(model: nn.Module) -> Iterator[None]:
    """Meanwhile `model` computes what its saved copy will, with the same rounding.

    The merge is in place, and what it overwrites waits on the CPU, so a GPU needs no more room.
    """
    matrices = {name: weight for name, _, _, weight in _adapters(model)}
    adapters = _adapter_weights(model)
    before = {w: w.detach().to("cpu", copy=True) for w in (*matrices.values(), *adapters)}
    try:
        with torch.no_grad():
            weights = merged_weights(model)
            for name, matrix in matrices.items():
                matrix.copy_(weights.pop(name))
            for weight in adapters:
                weight.zero_()
        yield
    finally:
        for weight, value in before.items():
            weight.detach().copy_(value)


def _adapters(model: nn.Module) -> Iterator[tuple[str, Any, str, Tensor]]:
    """For each: its matrix's name in the plain model, peft's layer, its own name, the matrix."""
    layer: Any
    for name, layer in model.named_modules(remove_duplicate=False):
        for adapter in (*getattr(layer, "lora_A", ()), *getattr(layer, "lora_embedding_A", ())):
            matrix = getattr(layer, "parameter_name", "weight")  # experts are one parameter
            plain_name = f"{name}.{matrix}".replace(".base_layer", "")
            yield plain_name, layer, adapter, getattr(layer.get_base_layer(), matrix)


def _adapter_weights(model: nn.Module) -> list[Tensor]:
    return [weight for name, weight in model.named_parameters() if ".lora_" in name]


@torch.no_grad()
def _merges(adapted: Decoder, plain: Decoder, width: int, size: float) -> bool:
    """Whether `plain` can compute what `adapted` does. Tried with noise in place of zeros."""
    zeros = [weight for weight in _adapter_weights(adapted) if not weight.any()]
    generator, tokens = torch.Generator().manual_seed(0), [4, 3, 2, 1, 0]
    try:
        for parameter in zeros:
            parameter.copy_(size * torch.randn(parameter.shape, generator=generator))
        plain.load_state_dict(merged_weights(adapted, torch.float32), assign=True)
        trials = (trial_logits(decoder, width, tokens) for decoder in (plain, adapted))
        return all(map(same_logits, *trials))
    except (AttributeError, IndexError, RuntimeError, TypeError):
        return False
    finally:
        for parameter in zeros:
            parameter.zero_()
