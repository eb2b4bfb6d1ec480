"""Low-rank adapters on the decoder, through peft."""

from collections.abc import Sequence

from torch import Tensor, nn

from simtl.model.simtlnet import SimTLNet


def add_lora(model: SimTLNet, rank: int, alpha: int, modules: Sequence[str]) -> None:
    """Freeze the language model, and adapt its layers of these names."""
    from peft import LoraConfig, inject_adapter_in_model

    language_model = getattr(model.decoder, "language_model", model.decoder)
    transposed = any(type(m).__name__ == "Conv1D" for m in language_model.modules())  # as GPT-2's
    config = LoraConfig(
        r=rank, lora_alpha=alpha, target_modules=list(modules), fan_in_fan_out=transposed
    )
    inject_adapter_in_model(config, language_model)


def merged_weights(model: nn.Module) -> dict[str, Tensor]:
    """The state dict of a model without adapters that computes the same."""
    state = model.state_dict()
    weights = {n.replace(".base_layer.", "."): w for n, w in state.items() if ".lora_" not in n}
    for name, module in model.named_modules():
        for adapter in getattr(module, "lora_A", ()):
            change = module.get_delta_weight(adapter).detach()
            weights[f"{name}.weight"] = weights[f"{name}.weight"] + change
    return weights
