import numpy as np
import pytest
import torch
import torch.nn.functional as F

from simtl.encoders import load_audio_encoder
from simtl.evaluation.submission import count_macs
from simtl.hardware import choose_hardware


@torch.inference_mode()
def test_products_and_attention_are_counted():
    x, weight = torch.ones(1, 2, 10, 8), torch.ones(3, 8)
    assert count_macs(lambda: F.linear(x, weight))[1] == 2 * 10 * 8 * 3
    assert count_macs(lambda: F.scaled_dot_product_attention(x, x, x))[1] == 2 * 2 * 10 * 10 * 8


def test_yamnet_takes_the_published_69_million_multiplies_a_frame(shared):
    weights = str(shared / "data" / "yamnet" / "yamnet.tflite")
    encoder = load_audio_encoder("yamnet", choose_hardware("cpu", "fp32"), weights, False)
    frames, macs = count_macs(lambda: encoder.encode(np.zeros(160_000, np.float32)))
    assert macs / len(frames.values) == pytest.approx(69.2e6, rel=0.03)
