"""What the two neural metrics share: one vector per caption from a BERT-like model, in fp32."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoTokenizer, PreTrainedModel

from simtl.errors import SimtlError
from simtl.hardware import choose_hardware
from simtl.progress import track

BATCH = 64


@contextmanager
def loading(folder: Path) -> Iterator[None]:
    """Building a model draws random numbers, which must not disturb a caller's seeded run."""
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    except Exception as error:  # transformers and safetensors raise many kinds
        raise SimtlError(
            f"{folder} cannot be loaded ({type(error).__name__}): "
            "delete it and run `simtl doctor --fetch`"
        ) from error


def read_checkpoint(path: Path) -> dict[str, Any]:
    """The detector's `model_type`, `num_classes` and `state_dict`. No code in the file is run."""
    with loading(path):
        return dict(torch.load(path, map_location="cpu", weights_only=True))


class CaptionEncoder:
    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer_folder: Path,
        most_tokens: int,
        pool: Callable[[Tensor], Tensor],  # (batch, tokens, width) -> (batch, width)
    ) -> None:
        with loading(tokenizer_folder):
            self.tokenizer = AutoTokenizer.from_pretrained(tokenizer_folder, local_files_only=True)
            if len(self.tokenizer) < model.config.vocab_size // 2:
                raise FileNotFoundError  # without its vocabulary, every word would be unknown
        self.device = torch.device("cpu")
        with suppress(SimtlError):  # a GPU that this torch cannot use; scoring needs none
            self.device = choose_hardware().device
        self.model = torch.nn.Module.to(model, self.device, torch.float32).eval()
        self.most_tokens, self.pool = most_tokens, pool

    @torch.inference_mode()
    def __call__(self, captions: Sequence[str]) -> Tensor:
        """Each distinct caption runs once, beside others of its length, so nothing is padded."""
        distinct = list(dict.fromkeys(captions))
        encoded = self.tokenizer(distinct, truncation=True, max_length=self.most_tokens)
        tokens = dict(zip(distinct, encoded["input_ids"], strict=True))
        by_length: dict[int, list[str]] = {}
        for caption in distinct:
            by_length.setdefault(len(tokens[caption]), []).append(caption)
        batches = [
            alike[start : start + BATCH]
            for alike in by_length.values()
            for start in range(0, len(alike), BATCH)
        ]
        vectors: dict[str, Tensor] = {}
        for batch in track(batches, "Reading captions"):
            ids = torch.tensor([tokens[caption] for caption in batch], device=self.device)
            pooled = self.pool(self.model(input_ids=ids).last_hidden_state)
            vectors.update(zip(batch, pooled.to("cpu", copy=True), strict=True))
        return torch.stack([vectors[caption] for caption in captions])
