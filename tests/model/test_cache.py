import pytest
import torch

from simtl.fast import kernels
from simtl.model import Inference, Training
from simtl.model.bart import Bart
from simtl.model.config import BartConfig


@pytest.mark.parametrize("packed", [False, torch.backends.mkldnn.is_available()])
@torch.no_grad()
def test_reordered_beams_read_as_their_whole_sentences_do(monkeypatch, packed):
    monkeypatch.setattr(kernels, "_packing_pays", lambda dtype: packed)
    torch.manual_seed(0)
    bart, run = Bart(BartConfig(16, 2, 1, 2, 32, 32), 20, dropout=0.0), Inference()
    for parameter in bart.parameters():
        parameter.normal_(std=0.5)
    audio, tokens = torch.randn(4, 5, 16), torch.randint(20, (4, 2))
    cache = bart.encode(audio, run)
    bart.decode(tokens, cache, run)

    for clips, beams, new in [(4, 3, 1), (4, 3, 2), (3, 5, 1), (3, 2, 3), (1, 2, 1), (1, 1, 1)]:
        kept, before = torch.randperm(len(audio))[:clips], len(tokens) // len(audio)
        parents = (kept[:, None] * before + torch.randint(before, (clips, beams))).flatten()
        cache.keep_clips(kept)
        cache.keep_beams(parents)
        fresh = torch.randint(20, (clips * beams, new))
        audio, tokens = audio[kept], torch.cat([tokens[parents], fresh], 1)

        plain = Training()
        whole = bart.decode(tokens, bart.encode(audio.repeat_interleave(beams, 0), plain), plain)
        states = bart.decode(fresh, cache, run)
        torch.testing.assert_close(states, whole[:, -new:], atol=1e-4, rtol=1e-4)
