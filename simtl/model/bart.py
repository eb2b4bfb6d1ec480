"""BART, under the parameter names that transformers uses."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from simtl.model.attention import Attention, merge_heads, split_heads
from simtl.model.config import BartConfig
from simtl.model.decoder import Decoder

POSITION_OFFSET = 2  # BART never uses the first two rows of its position tables
KeysValues = list[Tensor]  # two of (batch, heads, length, head width)


class Packing:
    """Half of a batch of captions is padding, which only attention needs. This one keeps it."""

    def pack(self, x: Tensor) -> Tensor:
        return x

    def pad(self, x: Tensor) -> Tensor:
        return x


class Unpadded(Packing):
    """Between padded (rows, length, width) and packed (1, tokens, width)."""

    def __init__(self, keep: Tensor) -> None:
        real = keep.flip(1).cumsum(1).flip(1) > 0  # all up to a row's last kept token
        self.tokens = rounded_up(real.flatten().nonzero()[:, 0])  # their places among the padded
        self.places = (real.flatten().cumsum(0) - 1).clamp_min(0).view_as(real)  # and the reverse

    def pack(self, x: Tensor) -> Tensor:
        return x.flatten(0, 1).index_select(0, self.tokens)[None]

    def pad(self, x: Tensor) -> Tensor:
        return x[0].index_select(0, self.places.flatten()).view(*self.places.shape, -1)


PADDED = Packing()


def rounded_up(indices: Tensor) -> Tensor:
    """To a multiple of 32, because oneDNN compiles a kernel for every new shape."""
    return F.pad(indices, (0, -len(indices) % 32))


@dataclass
class BartCache:
    audio: list[KeysValues]  # for each layer; a clip's rows share them
    past: list[KeysValues]  # for each layer and row; empty before the first token
    length: int = 0
    rows: Tensor | None = None  # those of `past` that go on; the next token picks them out

    def select(self, rows: Tensor, clips: Tensor | None = None) -> None:
        self.rows = rows if self.rows is None else self.rows[rows]
        if clips is not None:
            self.audio = [[t.index_select(0, clips) for t in pair] for pair in self.audio]


def extend(past: Tensor, rows: Tensor | None, new: Tensor) -> Tensor:
    """`cat([past[rows], new], 2)`, which a search does in one copy."""
    if rows is None or torch.is_grad_enabled():
        return torch.cat([past if rows is None else past[rows], new], 2)
    both = new.new_empty(*new.shape[:2], past.shape[2] + new.shape[2], new.shape[3])
    torch.index_select(past, 0, rows, out=both[:, :, : past.shape[2]])
    both[:, :, past.shape[2] :] = new
    return both


class MultiHeadAttention(nn.Module):
    def __init__(self, config: BartConfig, dropout: float) -> None:
        super().__init__()
        self.heads, self.attention = config.heads, Attention(dropout)
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            nn.Linear(config.width, config.width) for _ in range(4)
        )

    def keys_values(self, x: Tensor, packing: Packing = PADDED) -> KeysValues:
        pair = (split_heads(packing.pad(p(x)), self.heads) for p in (self.k_proj, self.v_proj))
        # A CPU attends fastest in fp32, so autocast's bf16 is converted once and not at each token.
        return [(t.type_as(x) if t.is_cpu else t).contiguous() for t in pair]

    def forward(
        self, x: Tensor, key: Tensor, value: Tensor, causal: bool = False, packing: Packing = PADDED
    ) -> Tensor:
        # Rows that share a clip become so many more queries to its one set of keys.
        query = split_heads(packing.pad(self.q_proj(x)).view(len(key), -1, x.shape[2]), self.heads)
        attended = merge_heads(self.attention(query, key, value, causal))
        y: Tensor = self.out_proj(packing.pack(attended))
        return y.view(x.shape)


class Layer(nn.Module):
    def __init__(self, config: BartConfig, dropout: float, decoder: bool) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.self_attn = MultiHeadAttention(config, dropout)
        self.self_attn_layer_norm = nn.LayerNorm(config.width)
        if decoder:
            self.encoder_attn = MultiHeadAttention(config, dropout)
            self.encoder_attn_layer_norm = nn.LayerNorm(config.width)
        self.fc1 = nn.Linear(config.width, config.ffn_width)
        self.fc2 = nn.Linear(config.ffn_width, config.width)
        self.final_layer_norm = nn.LayerNorm(config.width)

    def forward(
        self,
        x: Tensor,
        audio: KeysValues | None = None,
        past: KeysValues | None = None,
        rows: Tensor | None = None,
        packing: Packing = PADDED,
    ) -> tuple[Tensor, KeysValues]:
        """The new states, and the keys and values so far. Only decoder layers get `audio`."""
        present = self.self_attn.keys_values(x, packing)
        if past:
            present = [extend(old, rows, new) for old, new in zip(past, present, strict=True)]
        causal = audio is not None and not past  # after the past comes one token, which sees all
        x = self.self_attn_layer_norm(
            x + self.dropout(self.self_attn(x, *present, causal, packing))
        )
        if audio is not None:
            heard = self.encoder_attn(x, *audio, False, packing)
            x = self.encoder_attn_layer_norm(x + self.dropout(heard))
        hidden = self.dropout(F.gelu(self.fc1(x)))
        return self.final_layer_norm(x + self.dropout(self.fc2(hidden))), present


class Stack(nn.Module):
    def __init__(self, config: BartConfig, dropout: float, depth: int, decoder: bool) -> None:
        super().__init__()
        table = torch.zeros(config.positions + POSITION_OFFSET, config.width)
        self.embed_positions = nn.Embedding.from_pretrained(table, freeze=False)
        self.layernorm_embedding, self.dropout = nn.LayerNorm(config.width), nn.Dropout(dropout)
        self.layers = nn.ModuleList(Layer(config, dropout, decoder) for _ in range(depth))

    def forward(
        self, x: Tensor, kv_cache: BartCache | None = None, packing: Packing = PADDED
    ) -> Tensor:
        """(rows, length, width) -> the same, packed. The decoder reads its cache and extends it."""
        first = POSITION_OFFSET + (kv_cache.length if kv_cache else 0)
        positions = self.embed_positions(torch.arange(first, first + x.shape[1], device=x.device))
        states: Tensor = self.dropout(self.layernorm_embedding(packing.pack(x + positions)))
        for i, layer in enumerate(self.layers):
            if kv_cache:
                states, kv_cache.past[i] = layer(
                    states, kv_cache.audio[i], kv_cache.past[i], kv_cache.rows, packing
                )
            else:
                states, _ = layer(states)
        if kv_cache:
            kv_cache.length, kv_cache.rows = kv_cache.length + x.shape[1], None
        return states


class Bart(Decoder):
    """Its weights mean nothing until they are loaded or `start_from_scratch` is called."""

    def __init__(self, config: BartConfig, vocabulary: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.encoder = Stack(config, dropout, config.encoder_layers, decoder=False)
        self.decoder = Stack(config, dropout, config.decoder_layers, decoder=True)
        self.lm_head = nn.Linear(config.width, vocabulary, bias=False)  # also the embedding table

    def forward(self, memory: Tensor, tokens: Tensor, keep: Tensor | None = None) -> Tensor:
        if keep is None:
            logits: Tensor = self.lm_head(self.decode(tokens, self.start(memory)))
        else:
            packing = Unpadded(keep)
            states, kept = self.decode(tokens, self.start(memory), packing)[0], packing.places[keep]
            logits = self.lm_head(states.index_select(0, rounded_up(kept)))[: len(kept)]
        return logits

    def start(self, memory: Tensor) -> BartCache:
        encoded = self.encoder(memory)
        audio = [layer.encoder_attn.keys_values(encoded) for layer in self.decoder.layers]  # type: ignore[union-attr, operator]
        return BartCache(audio, [[] for _ in audio])

    def step(self, tokens: Tensor, kv_cache: BartCache) -> Tensor:
        logits: Tensor = self.lm_head(self.decode(tokens, kv_cache)[:, -1])
        return logits

    def decode(self, tokens: Tensor, kv_cache: BartCache, packing: Packing = PADDED) -> Tensor:
        states: Tensor = self.decoder(F.embedding(tokens, self.lm_head.weight), kv_cache, packing)
        return states

    @torch.no_grad()
    def start_from_scratch(self) -> None:
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                module.weight.normal_(std=0.02)
            if isinstance(module, nn.Linear) and module is not self.lm_head:
                module.bias.zero_()
        # Audio steps have unit scale, unlike words. Positions must be as loud, and smooth in
        # time, or the order of events is lost.
        table = self.encoder.embed_positions.weight
        angles = torch.arange(len(table))[:, None] * torch.logspace(0, -2, table.shape[1])
        table.copy_(0.5 * torch.sin(angles + torch.arange(table.shape[1]) % 2 * torch.pi / 2))
