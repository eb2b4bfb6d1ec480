"""The paper's ablation and its sweeps, as overrides."""

from collections.abc import Sequence
from dataclasses import dataclass

from simtl.errors import SimtlError

SWEEPS = {  # the paper's own value comes first, as the baseline
    "alpha": "train.alpha=0.95,0.8,0.9,0.99,1",
    "beta": "train.beta=0.5,0.1,0.3,0.7,0.9",
    "m": "model.encoder_layers=3,1,2,4",
    "n": "model.decoder_layers=2,1,3,4",
    "kernel": "model.kernel=45,3,15,31,63",
}
ROWS = {3: "bart", 4: "contrastive", 5: "translator", 6: "shared", 7: "momentum"}


@dataclass(frozen=True)
class Variant:
    name: str
    overrides: tuple[str, ...]


def rows(numbers: Sequence[int], other_encoders: Sequence[str]) -> list[Variant]:
    """Rows 1 and 2 change row 3's encoder. Row 3, if it is there, comes first as the baseline."""
    variants = {n: Variant(f"{n} {name}", (f"ablation={name}",)) for n, name in ROWS.items()}
    for number, encoder in zip((1, 2), other_encoders, strict=False):
        overrides = ("ablation=bart", f"encoder={encoder}", "encoder_weights=null")
        variants[number] = Variant(f"{number} bart on {encoder}", overrides)
    if unknown := set(numbers) - set(variants):
        raise SimtlError(f"there is no row {min(unknown)}: choose among {sorted(variants)}")
    return [variants[number] for number in sorted(set(numbers), key=lambda n: (n != 3, n))]
