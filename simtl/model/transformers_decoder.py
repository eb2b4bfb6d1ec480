"""One of transformers' encoder-decoder or causal language models, as the decoder."""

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
    """An encoder-decoder reads the audio in its encoder. A causal model reads it as a prefix."""

    def __init__(self, language_model: Any, width: int, vocabulary: int) -> None:
        super().__init__()
        self.language_model, self.vocabulary = language_model, vocabulary
        table = language_model.get_input_embeddings().weight
        self.adapter, self.norm = nn.Linear(width, table.shape[1]), nn.LayerNorm(table.shape[1])
        with torch.no_grad():  # the audio starts as loud as the model's own tokens
            self.norm.weight.fill_(table.std())

    def forward(self, memory: Tensor, tokens: Tensor, keep: Tensor | None = None) -> Tensor:
        audio = self.start(memory).audio.repeat_interleave(len(tokens) // len(memory), 0)
        logits = self._logits(tokens, TransformersCache(audio), use_cache=False)
        return logits if keep is None else logits[keep]

    def start(self, memory: Tensor) -> TransformersCache:
        audio = self.norm(self.adapter(memory).type_as(memory))
        if self.language_model.config.is_encoder_decoder:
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
            embedded = self.language_model.get_input_embeddings()(tokens)
            inputs = {"inputs_embeds": torch.cat([kv_cache.audio, embedded], 1)}
        output = self.language_model(**inputs, **kv_cache.past, use_cache=use_cache)
        kv_cache.past = {name: cache for name, cache in output.items() if name in CACHE_NAMES}
        # Some models have more rows in their table than their tokenizer has tokens.
        logits: Tensor = output.logits[:, -tokens.shape[1] :, : self.vocabulary]
        return logits
