"""TRANSLATOR's equations taken literally, one step at a time, on stock operations."""

import torch
import torch.nn.functional as F


def query(block, x):
    if isinstance(block.query, torch.nn.Linear):
        return block.query(x)
    return block.query.linear(block.query.conv(x[:, None])[:, 0])


def slot_attention(block, x, other, slots):
    q, k, v = (
        t.unflatten(-1, (slots, -1))
        for t in (query(block, x), block.key(other), block.value(other))
    )
    return block.norm(block.out(F.scaled_dot_product_attention(q, k, v).flatten(-2)))


def attention(block, x, whole, heads):
    q, k, v = (
        t.unflatten(-1, (heads, -1)).transpose(1, 2)
        for t in (query(block, x)[:, None], block.key(whole), block.value(whole))
    )
    return block.norm(block.out(F.scaled_dot_product_attention(q, k, v).flatten(1)))


def step(layer, x, h, whole, e=None):
    c = x + slot_attention(layer.context, x, h, layer.heads)
    h = c + attention(layer.whole, c, whole, layer.heads)
    if e is not None:
        h = h + slot_attention(layer.cross, h, e, layer.heads)
    return h + layer.ffn_out(F.gelu(layer.ffn_in(layer.ffn_norm(h)))), h


def translate(translator, whole):
    encoders = translator.layers[: translator.encoders]
    decoders = translator.layers[translator.encoders :]
    states, encoded = [torch.zeros_like(whole[:, 0])] * len(encoders), []
    for x in whole.unbind(1):
        for i, layer in enumerate(encoders):
            x, states[i] = step(layer, x, states[i], whole)
        encoded.append(x)
    states, outputs = [states[-1]] * len(decoders), []
    for x, e in zip(whole.unbind(1), encoded, strict=True):
        for i, layer in enumerate(decoders):
            x, states[i] = step(layer, x, states[i], whole, e)
        outputs.append(x)
    return torch.stack(outputs, 1), states[-1]


def relative_error(ours, truth):
    return float((ours - truth).detach().norm() / truth.detach().norm())
