"""wav2vec 2.0 and HuBERT, through transformers."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from simtl.audio.mel import SpecAugment
from simtl.encoders.base import AudioEncoder
from simtl.encoders.hub import WEIGHT_FILES, load_model, model_file, read_hub_config, read_json
from simtl.encoders.weights import RANDOM, file_weights_digest, fingerprint, load_random
from simtl.errors import SimtlError

REPOSITORIES = {"wav2vec2": "facebook/wav2vec2-base-960h", "hubert": "facebook/hubert-base-ls960"}


class SpeechEncoder(AudioEncoder):
    sample_rate = 16_000
    batchable = packable = True

    def __init__(self, kind: str, weights: str | None = None) -> None:
        from transformers import AutoConfig, AutoModel

        super().__init__()
        if weights == RANDOM:
            with torch.device("meta"):
                self.network = AutoModel.from_config(AutoConfig.for_model(kind))
            self.normalises, self.fingerprint = True, load_random(self.network, kind)
        else:
            source = weights or REPOSITORIES[kind]
            read_hub_config(source, kind)
            settings = read_json(model_file(source, "preprocessor_config.json"))
            if (rate := settings.get("sampling_rate", self.sample_rate)) != self.sample_rate:
                raise SimtlError(f"{source} is for {rate} Hz audio: give weights for 16000 Hz")
            path = model_file(source, *WEIGHT_FILES)
            self.network = load_model(AutoModel, path, unused=("masked_spec_embed",))
            self.normalises = bool(settings.get("do_normalize", True))
            digest = file_weights_digest(path)
            self.fingerprint = fingerprint(kind, digest, {"normalises": self.normalises})
        self.width = self.network.config.hidden_size

    def forward(self, waves: Tensor, augment: SpecAugment) -> Tensor:
        if self.normalises:
            waves = F.layer_norm(waves, waves.shape[1:], eps=1e-7)
        steps = self.network.feature_projection(self.network.feature_extractor(waves).mT)
        steps = steps[0] if isinstance(steps, tuple) else steps
        # There is no mel, so the stripes fall on the convolutions' output, as in pretraining.
        frames: Tensor = self.network.encoder(augment(steps, frame_rate=50))[0]
        return frames


wav2vec2, hubert = (partial(SpeechEncoder, kind) for kind in REPOSITORIES)
