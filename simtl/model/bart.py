"""BART, under the parameter names that transformers uses, with a key-value cache for beams."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from simtl.model.config import BartConfig
from simtl.model.runners import Runner

POSITION_OFFSET = 2  # BART never uses the first two rows of its position tables
KeysValues = tuple[Tensor, Tensor]  # each (rows, heads, length, head width)


@dataclass
class DecoderCache:
    """Per layer: keys and values of the audio, once a clip, and of the text so far, once a beam."""

    audio: list[KeysValues]
    text: list[KeysValues]

    def keep_beams(self, rows: Tensor) -> None:
        self.text = [(k.index_select(0, rows), v.index_select(0, rows)) for k, v in self.text]

    def keep_clips(self, clips: Tensor) -> None:
        self.audio = [(k[clips], v[clips]) for k, v in self.audio]


class Attention(nn.Module):
    def __init__(self, config: BartConfig, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = config.heads, dropout
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            nn.Linear(config.width, config.width) for _ in range(4)
        )

    def split(self, x: Tensor) -> Tensor:
        return rearrange(x, "b t (h d) -> b h t d", h=self.heads).float().contiguous()

    def keys_values(self, x: Tensor, run: Runner) -> KeysValues:
        return self.split(run(self.k_proj, x)), self.split(run(self.v_proj, x))

    def forward(self, x: Tensor, seen: KeysValues, run: Runner, mask: Tensor | None) -> Tensor:
        keys, values = seen
        # A clip's beams become so many more queries to its one set of keys.
        queries = self.split(run(self.q_proj, x).view(len(keys), -1, x.shape[-1]))
        scores = queries @ keys.mT * keys.shape[-1] ** -0.5
        weights = run.dropout((scores if mask is None else scores + mask).softmax(-1), self.dropout)
        return run(self.out_proj, (weights @ values).transpose(1, 2).reshape(x.shape))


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
        own: KeysValues,
        run: Runner,
        mask: Tensor | None = None,
        audio: KeysValues | None = None,
    ) -> Tensor:
        def add(change: Tensor, norm: nn.LayerNorm) -> Tensor:
            return run(norm, x + run.dropout(change, self.dropout))

        x = add(self.self_attn(x, own, run, mask), self.self_attn_layer_norm)
        if audio is not None:
            x = add(self.encoder_attn(x, audio, run, None), self.encoder_attn_layer_norm)
        hidden = run.dropout(F.gelu(run(self.fc1, x)), self.dropout)
        return add(run(self.fc2, hidden), self.final_layer_norm)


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
            x = layer(x, layer.self_attn.keys_values(x, run), run)
        return DecoderCache(
            [y.encoder_attn.keys_values(x, run) for y in self.decoder.each_layer], []
        )

    def decode(self, tokens: Tensor, cache: DecoderCache, run: Runner) -> Tensor:
        """(rows, new tokens) -> their states, (rows, new tokens, width). Extends the cache."""
        past, cache.text = cache.text, []
        start, new = past[0][0].shape[2] if past else 0, tokens.shape[1]
        x = self.decoder.embed(self.shared(tokens), start, run)
        mask = x.new_full((new, start + new), -torch.inf).triu(start + 1) if new > 1 else None
        for depth, layer in enumerate(self.decoder.each_layer):
            keys, values = layer.self_attn.keys_values(x, run)
            if past:
                keys = torch.cat([past[depth][0], keys], 2)
                values = torch.cat([past[depth][1], values], 2)
            cache.text.append((keys, values))
            x = layer(x, (keys, values), run, mask, cache.audio[depth])
        return x

    def next_token_scores(self, tokens: Tensor, cache: DecoderCache, run: Runner) -> Tensor:
        """Log-probabilities of what follows `tokens`: (rows, vocabulary)."""
        state = self.decode(tokens, cache, run)[:, -1]
        return run(self.shared, state).log_softmax(-1, dtype=torch.float32)


def _blank_table(rows: int, width: int) -> nn.Embedding:
    return nn.Embedding(rows, width, _weight=torch.empty(rows, width))
