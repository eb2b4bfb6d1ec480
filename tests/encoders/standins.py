"""Seeded stand-ins, in the published layouts, for weights that tests cannot download."""

import json
import sys
from pathlib import Path
from types import ModuleType
from unittest import mock

import numpy as np
import torch

from simtl.audio.mel import LogMel
from simtl.encoders import cnn14, convnext, htsat
from simtl.encoders.weights import random_tensors

LIGHTNING = "pytorch_lightning.callbacks.model_checkpoint"
RECORDED = Path(__file__).with_name("upstream_frames.json")


def excerpt(frames):
    """The first 9 frames, with their width averaged down to 8 so that every value counts."""
    return frames[:9].unflatten(1, (8, -1)).mean(2)


def noise(seconds, rate):
    """Noise whose loudness wanders, so that no two frames are alike."""
    count = round(seconds * rate)
    bits = np.random.PCG64(0).random_raw(count).astype(np.int16) / 2**15
    return (0.2 * bits * (1.1 + np.sin(np.arange(count) / rate * 5))).astype(np.float32)


def randomise(model):
    """Seed every weight and statistic by its name. At their initial values many hide errors."""
    fixed = ("extractor.stft", "melW", "attn_mask", "relative_position_index")
    tensors = {k: t for k, t in random_tensors(model).items() if not any(f in k for f in fixed)}
    model.load_state_dict(tensors, strict=False)
    return model.eval()


def _tensors(network, bands, extras):
    with torch.device("meta"):
        tensors = random_tensors(network())
    stft = {f"spectrogram_extractor.stft.conv_{x}.weight": (513, 1, 1024) for x in ("real", "imag")}
    unused = {key: torch.zeros(shape) for key, shape in (stft | extras).items()}
    return tensors | unused | {"logmel_extractor.melW": LogMel(bands=bands).filters}


def _linear(name, *shape):
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def htsat_tensors():
    extras = _linear("tscam_conv", 527, 768, 2, 3) | _linear("head", 527, 527)
    for stage, depth in enumerate(htsat.DEPTHS):
        for block in range(depth):
            name = f"layers.{stage}.blocks.{block}"
            extras[f"{name}.attn.relative_position_index"] = (64, 64)
            if block % 2 and stage < 3:
                extras[f"{name}.attn_mask"] = (64 // 4**stage, 64, 64)
    return {f"sed_model.{key}": t for key, t in _tensors(htsat.Swin, 64, extras).items()}


def cnn14_tensors():
    extras = _linear("fc1", 2048, 2048) | _linear("fc_audioset", 527, 2048)
    return _tensors(cnn14.Network, 64, extras)


def convnext_tensors():
    extras = _linear("norm", 768) | _linear("head_audioset", 527, 768)
    return _tensors(convnext.Network, 224, extras)


def write_htsat(path):
    """A Lightning checkpoint like HTSAT_AudioSet_Saved_1.ckpt, with its pickled callback."""
    callback = type("ModelCheckpoint", (), {"__module__": LIGHTNING})
    names = [LIGHTNING.rsplit(".", cut)[0] for cut in range(3)]
    modules = {name: ModuleType(name) for name in names}
    modules[LIGHTNING].ModelCheckpoint = callback
    content = {"state_dict": htsat_tensors(), "callbacks": {callback: {"best": np.float64(0.47)}}}
    torch.save({}, path)  # so that the modules it imports on first use outlive the patch
    with mock.patch.dict(sys.modules, modules):
        torch.save(content, path)
    return Path(path)


def write_instructor(folder, width=32, layers=2):
    """A small T5 encoder laid out like hkunlp/instructor-base, with T5's real vocabulary."""
    from transformers import AutoTokenizer, T5Config, T5EncoderModel

    folder = Path(folder)
    config = T5Config(
        d_model=width,
        d_ff=4 * width,
        d_kv=min(64, width // 2),
        num_heads=max(2, width // 64),
        num_layers=layers,
        architectures=["T5EncoderModel"],
    )
    config.save_pretrained(folder)
    model = randomise(T5EncoderModel(config))
    for name, tensor in model.state_dict().items():
        if name.endswith(".q.weight"):
            tensor *= config.d_kv**-0.5  # T5 keeps this scale in its weights
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    AutoTokenizer.from_pretrained("google-t5/t5-small").save_pretrained(folder)
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 512}))
    return folder


WAVE = {"conv_dim": [16] * 7, "num_conv_pos_embeddings": 8}
SEW = {"conv_dim": [16] * 13, "num_conv_pos_embeddings": 8}
MODELS = {  # model_type: its extractor, and what makes it small beside the width
    "wav2vec2": ("Wav2Vec2", WAVE),
    "hubert": ("Wav2Vec2", WAVE),
    "wavlm": ("Wav2Vec2", WAVE | {"do_stable_layer_norm": True, "feat_extract_norm": "layer"}),
    "data2vec-audio": ("Wav2Vec2", WAVE),
    "unispeech-sat": ("Wav2Vec2", WAVE),
    "wav2vec2-conformer": ("Wav2Vec2", WAVE),
    "sew": ("Wav2Vec2", SEW),
    "wav2vec2-bert": ("SeamlessM4T", {}),
    "audio-spectrogram-transformer": ("AST", {}),
}


def write_speech_model(folder, kind, layers=1, head="AutoModel"):
    """A narrow one of transformers' audio models, with the published strides."""
    import transformers

    extractor, small = MODELS[kind]
    sizes = {"hidden_size": 48, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(kind, num_hidden_layers=layers, **sizes, **small)
    randomise(getattr(transformers, head).from_config(config)).save_pretrained(folder)
    getattr(transformers, f"{extractor}FeatureExtractor")().save_pretrained(folder)
    return Path(folder)
