"""Low-rank adapters on the decoder, through peft."""

import copy
import warnings
from collections.abc import Sequence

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
    if not _merges(decoder, plain, model.config.bart.width, size=0.2 * rank**0.5 / alpha):
        raise ValueError(
            f"the decoder also uses one of {', '.join(modules)} in a way that bypasses its "
            "adapter, so the saved model would differ from the trained one"
        )


def merged_weights(model: nn.Module) -> dict[str, Tensor]:
    """The state dict of a model without adapters that computes the same.

    An adapted table is a new tensor, so it is no longer tied to the layer that shared it.
    """
    state = model.state_dict()
    weights = {n.replace(".base_layer", ""): w for n, w in state.items() if ".lora_" not in n}
    for name, module in model.named_modules(remove_duplicate=False):
        for adapter in (*getattr(module, "lora_A", ()), *getattr(module, "lora_embedding_A", ())):
            weight = getattr(module, "parameter_name", "weight")  # experts are one parameter
            key = f"{name}.{weight}".replace(".base_layer", "")
            weights[key] = weights[key] + module.get_delta_weight(adapter).detach()
    return weights


@torch.no_grad()
def _merges(adapted: Decoder, plain: Decoder, width: int, size: float) -> bool:
    """Whether `plain` can compute what `adapted` does. Tried with noise in place of zeros."""
    zeros = [p for name, p in adapted.named_parameters() if ".lora_" in name and not p.any()]
    generator, tokens = torch.Generator().manual_seed(0), [4, 3, 2, 1, 0]
    try:
        for parameter in zeros:
            parameter.copy_(size * torch.randn(parameter.shape, generator=generator))
        plain.load_state_dict(merged_weights(adapted), assign=True)
        trials = (trial_logits(decoder, width, tokens) for decoder in (plain, adapted))
        return all(map(same_logits, *trials))
    except (AttributeError, IndexError, RuntimeError, TypeError):
        return False
    finally:
        for parameter in zeros:
            parameter.zero_()
