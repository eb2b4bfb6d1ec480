"""BART, under the parameter names that transformers uses, with a key-value cache for beams."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from simtl.model.cache import DecoderCache, KeysValues
from simtl.model.config import BartConfig
from simtl.model.runners import Runner

POSITION_OFFSET = 2  # BART never uses the first two rows of its position tables


class Attention(nn.Module):
    def __init__(self, config: BartConfig, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = config.heads, dropout
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            nn.Linear(config.width, config.width) for _ in range(4)
        )
        self.qkv = self.q_proj, self.k_proj, self.v_proj

    def forward(self, qkv: Sequence[Tensor], run: Runner, mask: Tensor | None = None) -> Tensor:
        queries, keys, values = qkv
        # A clip's beams become so many more queries to its one set of keys.
        by_clip = queries.view(len(keys), -1, queries.shape[-1])
        seen = run.attend((by_clip, keys, values), self.heads, mask, self.dropout)
        return run(self.out_proj, seen.view(queries.shape))


class Layer(nn.Module):
    def __init__(self, config: BartConfig, dropout: float, decoder: bool) -> None:
        super().__init__()
        self.dropout = dropout
        self.self_attn = Attention(config, dropout)
        self.self_attn_layer_norm = nn.LayerNorm(config.width)
        if decoder:
            self.encoder_attn = Attention(config, dropout)
            self.encoder_attn_layer_norm = nn.LayerNorm(config.width)
        self.fc1 = nn.Linear(config.width, config.ffn_width)
        self.fc2 = nn.Linear(config.ffn_width, config.width)
        self.final_layer_norm = nn.LayerNorm(config.width)

    def forward(
        self,
        x: Tensor,
        run: Runner,
        with_past: Callable[[KeysValues], KeysValues] = tuple,
        mask: Tensor | None = None,
        audio: KeysValues | None = None,
    ) -> Tensor:
        def add(change: Tensor, norm: nn.LayerNorm) -> Tensor:
            return run(norm, x + run.dropout(change, self.dropout))

        queries, *own = run.each(self.self_attn.qkv, x)
        x = add(self.self_attn((queries, *with_past(own)), run, mask), self.self_attn_layer_norm)
        if audio is not None:
            queries = run(self.encoder_attn.q_proj, x)
            x = add(self.encoder_attn((queries, *audio), run), self.encoder_attn_layer_norm)
        return add(run.feed_forward(self.fc1, self.fc2, x, self.dropout), self.final_layer_norm)


class Stack(nn.Module):
    def __init__(self, config: BartConfig, dropout: float, depth: int, decoder: bool) -> None:
        super().__init__()
        self.dropout = dropout
        self.embed_positions = _blank_table(config.positions + POSITION_OFFSET, config.width)
        self.layernorm_embedding = nn.LayerNorm(config.width)
        self.each_layer = [Layer(config, dropout, decoder) for _ in range(depth)]
        self.layers = nn.ModuleList(self.each_layer)

    def embed(self, x: Tensor, start: int, run: Runner) -> Tensor:
        positions = self.embed_positions.weight.narrow(0, POSITION_OFFSET + start, x.shape[1])
        return run.dropout(run(self.layernorm_embedding, x + positions), self.dropout)


class Bart(nn.Module):
    """Its weights mean nothing until they are loaded or `start_from_scratch` is called."""

    def __init__(self, config: BartConfig, vocabulary: int, dropout: float) -> None:
        super().__init__()
        self.shared = _blank_table(vocabulary, config.width)
        self.encoder = Stack(config, dropout, config.encoder_layers, decoder=False)
        self.decoder = Stack(config, dropout, config.decoder_layers, decoder=True)

    @torch.no_grad()
    def start_from_scratch(self) -> None:
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                module.weight.normal_(std=0.02)
            if isinstance(module, nn.Linear):
                module.bias.zero_()
        # Audio steps have unit scale, unlike words. Positions must be as loud, and smooth in
        # time, or the order of events is lost.
        table = self.encoder.embed_positions.weight
        angles = torch.arange(len(table))[:, None] * torch.logspace(0, -2, table.shape[1])
        table.copy_(0.5 * torch.sin(angles + torch.arange(table.shape[1]) % 2 * torch.pi / 2))

    def encode(self, x: Tensor, run: Runner) -> DecoderCache:
        """(clips, steps, width) -> what the decoder needs of them."""
        x = self.encoder.embed(x, 0, run)
        for layer in self.encoder.each_layer:
            x = layer(x, run)
        audio = (run.each(layer.encoder_attn.qkv[1:], x) for layer in self.decoder.each_layer)
        return DecoderCache([[t.float() for t in pair] for pair in audio])

    def decode(self, tokens: Tensor, cache: DecoderCache, run: Runner) -> Tensor:
        """(rows, new tokens) -> their states, (rows, new tokens, width). Extends the cache."""
        # A dense gradient would be a second table of mostly zeros, to be added to the logits'.
        words = F.embedding(tokens, self.shared.weight, sparse=tokens.is_cpu)
        x = self.decoder.embed(words, cache.length, run)
        mask = cache.advance(*tokens.shape)
        for depth, layer in enumerate(self.decoder.each_layer):
            x = layer(x, run, partial(cache.remember, depth), mask, cache.audio[depth])
        return x

    @torch.no_grad()
    def next_token_scores(self, tokens: Tensor, cache: DecoderCache, run: Runner) -> Tensor:
        """Log-probabilities of what follows `tokens`: (rows, vocabulary)."""
        logits = run(self.shared, self.decode(tokens, cache, run)[:, -1]).float()
        return torch.log_softmax(logits, -1, out=logits)


def _blank_table(rows: int, width: int) -> nn.Embedding:
    return nn.Embedding(rows, width, _weight=torch.empty(rows, width))
