"""transformers' audio models, from the hub or a folder, each behind its own feature extractor."""

import os
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from simtl.audio.mel import SpecAugment
from simtl.encoders.base import HEARD_AUDIOCAPS, AudioEncoder
from simtl.encoders.htsat import Clap
from simtl.encoders.hub import (
    WEIGHT_FILES,
    from_pretrained,
    load_model,
    model_file,
    read_hub_config,
)
from simtl.encoders.layers import MIX, LayeredEncoder
from simtl.encoders.weights import RANDOM, file_weights_digest, fingerprint, load_random
from simtl.encoders.whisper import Whisper
from simtl.errors import SimtlError
from simtl.files import expand

TRUSTED = "SIMTL_TRUST_REMOTE_CODE"  # not a setting, so that no saved model or run can turn it on
REPOSITORIES = {"wav2vec2": "facebook/wav2vec2-base-960h", "hubert": "facebook/hubert-base-ls960"}
EXTRACTOR_FILES = ("preprocessor_config.json", "processor_config.json")
EXTRACTOR_SETTINGS = ("mean", "std", "max_length", "stride", "hop_length")  # for the fingerprint
OTHER_WAYS = "choose another, or save its features and use the encoder npy"
_augment: ContextVar[SpecAugment] = ContextVar("augment")  # of the call in this thread


def open_pretrained(source: str) -> AudioEncoder:
    """The encoder in a hub repository or folder. Whisper and CLAP run on our faster networks."""
    kind = read_hub_config(source).get("model_type", "")
    if kind == "whisper":
        return Whisper("base", source)
    if kind in ("clap", "clap_audio_model"):
        return Clap(source)
    return {"audio-spectrogram-transformer": AST, "ced": CED}.get(kind, Pretrained)(source)


class Pretrained(LayeredEncoder):
    """Layer N is transformers' `hidden_states[N]`, and the last is `last_hidden_state`."""

    packable = True
    bands_first = False  # whether a spectrogram is (batch, bands, time)

    def __init__(self, source: str, kind: str | None = None) -> None:
        super().__init__()
        self.source_name = source
        if source == RANDOM and kind:
            self._seed(kind)
        else:
            self._load(source, read_hub_config(source, kind))
        if self.network.config.model_type == "wav2vec2":
            self.network.adapter = None  # it belongs to a decoder
        self.sample_rate = self.extractor.sampling_rate
        self.batchable, self.layer = not self.remote, MIX  # so that every layer is measured
        try:
            with torch.no_grad():
                self.widths = self.measure()
        except SimtlError:
            raise
        except Exception as error:  # a model for something else can raise anything
            cause = str(error).partition("\n")[0]
            raise SimtlError(
                f"{source} does not turn sound into frames ({cause}): {OTHER_WAYS}"
            ) from error
        self.layer, self.width = None, self.widths[-1]
        self.widths = self.widths if len(self.widths) > 1 else ()

    def _seed(self, kind: str) -> None:
        from transformers import AutoConfig, AutoModel, Wav2Vec2FeatureExtractor

        with torch.device("meta"):
            self.network = AutoModel.from_config(AutoConfig.for_model(kind)).eval()
        self.extractor: Any = Wav2Vec2FeatureExtractor()
        self.remote, self.fingerprint = False, load_random(self.network, kind)

    def _load(self, source: str, config: dict[str, Any]) -> None:
        import transformers

        kind, classes = config.get("model_type", ""), config.get("auto_map", {})
        known = transformers.CONFIG_MAPPING
        self.remote = bool(classes) and kind not in known
        if self.remote and not is_trusted(source):
            raise SimtlError(
                f"{source} needs its own Python code to run: read that code, and if you trust it, "
                f"set the environment variable {TRUSTED}={source}"
            )
        hears = kind in known and known[kind] in transformers.FEATURE_EXTRACTOR_MAPPING
        if not hears and not self.remote:
            raise SimtlError(f"{source} is no audio model (its type is '{kind}'): {OTHER_WAYS}")
        settings = model_file(source, *EXTRACTOR_FILES)
        code = source if self.remote else None
        with warnings.catch_warnings(action="ignore"):  # AST's has empty filters, as trained
            self.extractor = from_pretrained(
                transformers.AutoFeatureExtractor, code or str(settings.parent), self.remote
            )
        path = model_file(source, *WEIGHT_FILES)
        offered = sorted(name for name in classes if self.remote and name.startswith("AutoModel"))
        auto = getattr(transformers, offered[0] if offered else "AutoModel")
        model = load_model(auto, path, ("masked_spec_embed",), code)
        self.network = model.get_encoder() if model.config.is_encoder_decoder else model
        self.network.config.return_dict = True

        used = {"normalises": bool(getattr(self.extractor, "do_normalize", True))}
        if kind not in REPOSITORIES:
            used |= {k: v for k, v in vars(self.extractor).items() if k in EXTRACTOR_SETTINGS}
        if self.extractor.sampling_rate != 16_000:
            used["rate"] = self.extractor.sampling_rate
        self.fingerprint = fingerprint(kind, file_weights_digest(path), used)

    def measure(self) -> tuple[int, ...]:
        """Each layer's width, and from trials, how the model takes sound and lays out frames."""
        samples = self.sample_rate // 2
        if self.remote:
            self.window_seconds, self.spare_seconds = 10.0, 0.0  # as most of them were trained
            samples = 10 * self.sample_rate
        noise, other = torch.rand(2, 1, samples, generator=torch.Generator().manual_seed(0)) - 0.5
        whole, half = (self.extract(wave)[0] for wave in (noise, noise[:, : samples // 2]))
        self.bands_first = whole.ndim == 3 and whole.shape[1] == half.shape[1]
        if whole.ndim == 2:
            self.augments = hasattr(self.network, "feature_projection")
            if self.augments:
                self.network.encoder.register_forward_pre_hook(_mask_steps)
        layers = list(self.layers(noise, SpecAugment()))
        *_, shorter = self.layers(noise[:, : samples // 2], SpecAugment())
        in_order = 0.4 < shorter.shape[1] / layers[-1].shape[1] < 0.6
        if in_order and self.remote:  # a grid of patches grows with the sound too
            ending = torch.cat([noise[:, : -samples // 4], other[:, -samples // 4 :]], 1)
            change = (next(self.layers(ending, SpecAugment())) - layers[0])[0].norm(dim=1)
            most_changed = change.topk(max(1, len(change) // 5)).indices
            in_order = bool((most_changed > 0.7 * len(change)).float().mean() > 0.8)
        if not in_order:
            raise SimtlError(f"{self.source_name} gives no frames in time order: {OTHER_WAYS}")
        return tuple(layer.shape[2] for layer in layers)

    def extract(self, waves: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The network's input, and its mask if the extractor padded it."""
        with torch.autocast("cpu", enabled=False):
            made = self.extractor(
                list(waves.cpu().numpy()), sampling_rate=self.sample_rate, return_tensors="pt"
            )
        mask = made.pop("attention_mask", None)
        masks = {} if mask is None or mask.all() else {"attention_mask": mask.to(waves.device)}
        return next(iter(made.values())).to(waves.device), masks

    def layers(self, waves: Tensor, augment: SpecAugment) -> Iterator[Tensor]:
        inputs, masks = self.extract(waves)
        seconds = waves.shape[1] / self.sample_rate
        if inputs.ndim == 3:
            spectrogram = inputs.mT if self.bands_first else inputs
            heard = spectrogram[:, : self.heard_steps(spectrogram.shape[1], waves.shape[1])]
            heard.copy_(augment.with_means(heard, round(heard.shape[1] / seconds)))
        _augment.set(augment)
        return (self.in_time(tokens, waves.shape[1]) for tokens in self.states(inputs, masks))

    def states(self, inputs: Tensor, masks: dict[str, Tensor]) -> list[Tensor]:
        outputs = self.network(inputs, **masks, output_hidden_states=self.layer is not None)
        return [*(outputs.get("hidden_states") or ())[:-1], outputs.last_hidden_state]

    def heard_steps(self, steps: int, samples: int) -> int:
        """How many of the spectrogram's steps are not the extractor's padding."""
        return steps

    def in_time(self, tokens: Tensor, samples: int) -> Tensor:
        return tokens

    @property
    def lora_targets(self) -> list[str]:
        """WavLM's attention reads its layers' weights without calling them, past any adapter."""
        bypassed = self.network.config.model_type == "wavlm"
        return [name for name in super().lora_targets if not (bypassed and ".attention." in name)]

    def keep_layers(self, count: int) -> None:
        """So many blocks give one layer more, which is not used: transformers may normalise it."""
        for name, module in list(self.network.named_modules()):
            stack = isinstance(module, nn.ModuleList) and name.split(".")[-1] in ("layer", "layers")
            if stack and not self.remote and len(module) == len(self.widths) - 1:
                del module[count:]


class AST(Pretrained):
    """Its extractor pads or cuts to `max_length` steps of 10 ms, so windows are just that long."""

    caveats = frozenset({HEARD_AUDIOCAPS})
    spare_seconds = 0.24

    def measure(self) -> tuple[int, ...]:
        config = self.network.config
        needed = {"max_length": config.max_length, "num_mel_bins": config.num_mel_bins}
        for key, value in (needed | {"sampling_rate": 16_000}).items():
            if getattr(self.extractor, key) != value:
                raise SimtlError(
                    f"{self.source_name} has an extractor that does not fit its network: "
                    f"set {key} to {value} in preprocessor_config.json"
                )
        self.window_seconds = config.max_length / 100 - self.spare_seconds
        return tuple(config.hidden_size for _ in range(config.num_hidden_layers + 1))

    def heard_steps(self, steps: int, samples: int) -> int:
        return 1 + (samples - 400) // 160

    def in_time(self, tokens: Tensor, samples: int) -> Tensor:
        """Two class tokens lead, and then come the patches, one band of frequencies at a time."""
        config = self.network.config
        rows = (config.num_mel_bins - config.patch_size) // config.frequency_stride + 1
        columns = max(1, round(samples / 160 / config.time_stride))
        return torch.unflatten(tokens[:, 2:], 1, (rows, -1))[:, :, :columns].mean(1)


class CED(Pretrained):
    """Its code returns no layers, and calls the patches `logits` where it has no classifier."""

    caveats = frozenset({HEARD_AUDIOCAPS})
    shortest_seconds = 0.16  # one patch

    def states(self, inputs: Tensor, masks: dict[str, Tensor]) -> list[Tensor]:
        return [getattr(self.network, "encoder", self.network)(inputs).logits]

    def in_time(self, tokens: Tensor, samples: int) -> Tensor:
        config = self.network.config
        return torch.unflatten(tokens, 1, (config.n_mels // config.patch_size, -1)).mean(1)


def _mask_steps(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Where there is no mel, the stripes fall on the convolutions' output, as in pretraining."""
    return _augment.get(SpecAugment())(inputs[0], frame_rate=50), *inputs[1:]


def is_trusted(source: str) -> bool:
    """Whether the user has named this hub id or folder, among others with commas between."""
    named = [name.strip() for name in os.getenv(TRUSTED, "").split(",") if name.strip()]
    if expand(source).is_dir():
        return expand(source).resolve() in [expand(name).resolve() for name in named]
    return source in named


def _named(kind: str, weights: str | None = None) -> Pretrained:
    return Pretrained(weights or REPOSITORIES[kind], kind)


wav2vec2, hubert = (partial(_named, kind) for kind in REPOSITORIES)
