"""One of transformers' encoder-decoder or causal language models, as the decoder."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from simtl.model.decoder import Decoder

# By model and release. A model takes its cache back under the name that its output gave it.
CACHE_NAMES = ("cache", "past_key_values", "cache_params")


@dataclass
class TransformersCache:
    audio: Tensor  # (rows, steps, the language model's width)
    past: dict[str, Any] = field(default_factory=dict)  # transformers' cache, under its name

    def select(self, rows: Tensor, clips: Tensor | None = None) -> None:
        self.audio = self.audio[rows]
        for cache in self.past.values():
            cache.reorder_cache(rows)


class TransformersDecoder(Decoder):
    """An encoder-decoder reads the audio in its encoder. A causal model reads it as a prefix.

    The words of a prompt follow the audio in an encoder, and the start token in a causal model.
    They are never among a caption's tokens, so no rule of decoding sees them.
    """

    prompt: Tensor

    def __init__(self, language_model: Any, width: int, vocabulary: int) -> None:
        super().__init__()
        self.language_model, self.vocabulary = language_model, vocabulary
        table = language_model.get_input_embeddings().weight
        self.adapter, self.norm = nn.Linear(width, table.shape[1]), nn.LayerNorm(table.shape[1])
        with torch.no_grad():  # the audio starts as loud as the model's own tokens
            self.norm.weight.fill_(table.std())
        self.set_prompt([])
        for module in language_model.modules():
            if isinstance(module, nn.Embedding):
                module.register_forward_hook(_fp32_output)

    def set_prompt(self, tokens: Sequence[int]) -> None:
        prompt = torch.tensor(tokens, dtype=torch.long, device=self.norm.weight.device)
        self.register_buffer("prompt", prompt, persistent=False)

    def store_in(self, dtype: torch.dtype) -> None:
        """The language model's matrices. Its norms and biases are small, and stay in fp32."""
        for parameter in self.language_model.parameters():
            parameter.data = parameter.data.to(dtype if parameter.ndim > 1 else torch.float32)

    def forward(self, memory: Tensor, tokens: Tensor, keep: Tensor | None = None) -> Tensor:
        audio = self.start(memory).audio.repeat_interleave(len(tokens) // len(memory), 0)
        logits = self._logits(tokens, TransformersCache(audio), use_cache=False)
        return logits if keep is None else logits[keep]

    def start(self, memory: Tensor) -> TransformersCache:
        audio = self.norm(self.adapter(memory).type_as(memory))
        if self.language_model.config.is_encoder_decoder:
            if len(self.prompt):
                audio = self._followed_by(audio, self.prompt.expand(len(audio), -1))
            with self._autocast():
                audio = self.language_model.get_encoder()(inputs_embeds=audio).last_hidden_state
        return TransformersCache(audio)

    def step(self, tokens: Tensor, kv_cache: TransformersCache) -> Tensor:
        return self._logits(tokens, kv_cache, use_cache=True)[:, -1]

    def _logits(self, tokens: Tensor, kv_cache: TransformersCache, use_cache: bool) -> Tensor:
        inputs: dict[str, Any] = {"input_ids": tokens}
        if self.language_model.config.is_encoder_decoder:
            from transformers.modeling_outputs import BaseModelOutput

            encoded: Any = kv_cache.audio
            inputs = {"encoder_outputs": BaseModelOutput(encoded), "decoder_input_ids": tokens}
        elif not kv_cache.past:
            text = torch.cat([tokens[:, :1], self.prompt.expand(len(tokens), -1), tokens[:, 1:]], 1)
            inputs = {"inputs_embeds": self._followed_by(kv_cache.audio, text)}
        with self._autocast():
            output = self.language_model(**inputs, **kv_cache.past, use_cache=use_cache)
        kv_cache.past = {name: cache for name, cache in output.items() if name in CACHE_NAMES}
        # Some models have more rows in their table than their tokenizer has tokens.
        logits: Tensor = output.logits[:, -tokens.shape[1] :, : self.vocabulary]
        return logits

    def _followed_by(self, audio: Tensor, tokens: Tensor) -> Tensor:
        return torch.cat([audio, self.language_model.get_input_embeddings()(tokens)], 1)

    def _autocast(self) -> AbstractContextManager[object]:
        """Matrices in bf16 need it, whoever calls."""
        table = self.language_model.get_input_embeddings().weight
        in_bf16 = table.dtype == torch.bfloat16
        return torch.autocast(table.device.type, torch.bfloat16) if in_bf16 else nullcontext()


def _fp32_output(module: nn.Module, inputs: object, embedded: Tensor) -> Tensor:
    """Residuals stay in fp32, also where they start from a table in bf16."""
    return embedded.float()
