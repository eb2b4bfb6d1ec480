"""Everything that a run can be told. The defaults are the paper's."""

import math
from dataclasses import dataclass, field

from simtl.decoding import DecodingConfig
from simtl.encoders.layers import LayerChoice
from simtl.hardware import DEVICE, DEVICES
from simtl.metrics import METRICS, metric_name
from simtl.model import ModelConfig
from simtl.settings import Checked, InvalidSetting, setting

TINY = 1e-12
DATASETS = ("clotho", "audiocaps")


@dataclass
class DataSettings(Checked):
    manifest: str | None = setting(None, "A table of clips and captions, in place of `dataset`.")
    clip_column: str | None = setting(None, "Its column of clips, if that has an unusual name.")
    caption_column: str | None = setting(None, "Likewise its column of captions.")
    dataset: str | None = setting(
        None, "A dataset to download and train on.", choices=(None, *DATASETS)
    )
    root: str | None = setting(None, "The dataset's folder. By default it is in the cache.")
    labels: str | None = setting(
        None, "AudioSet's segment file, for `encoder=audioset-labels`. By default it is downloaded."
    )
    version: int = setting(1, "AudioCaps' version.", 1, 2)
    offline: bool = setting(False, "Download nothing of the dataset.")
    extra: list[str] = setting([], "More manifests or datasets, whose training clips are mixed in.")
    weights: list[float] = setting(
        [], "How much of the main set, and of each in `extra`, an epoch visits.", 1e-6, 1000
    )
    styles: bool = setting(True, "Give a token to each set, or each value of a `style` column.")
    split_seed: int = setting(
        0, "Seeds the split of a manifest that has none. `seed` does not change it.", 0, 2**31
    )
    drop_leaks: bool = setting(
        False, "Leave out training clips that are also held out, where the run would stop."
    )
    drop_unreadable: bool = setting(
        False, "Leave out files that cannot be decoded, where the run would stop."
    )
    partial: bool = setting(False, "Go on, and exit with 0, though some clips have no audio.")
    views: int = setting(
        4, "Cached copies of each training clip with SpecAugment; 0 for no augmentation.", 0, 100
    )
    fresh_views: bool = setting(False, "Encode with new SpecAugment at every step instead.")


@dataclass
class TrainSettings(Checked):
    epochs: int = setting(20, "Passes over the captions. Raise it to extend a run.", 1, 100_000)
    batch_size: int = setting(32, "Captions in a batch, over all devices.", 1, 65_536)
    accumulate: int = setting(1, "Batches in an optimiser step.", 1, 4096)
    lr: float = setting(3e-5, "The peak learning rate.", TINY, 1)
    projection_lr: float | None = setting(None, "The projections' own learning rate.", TINY, 1)
    translator_lr: float | None = setting(None, "TRANSLATOR's own learning rate.", TINY, 1)
    pretrained_lr: float | None = setting(
        None, "A pretrained decoder's own learning rate, unless it has LoRA.", TINY, 1
    )
    encoder_lr: float | None = setting(
        None, "Fine-tune the audio encoder, or train its LoRA, at this learning rate.", TINY, 1
    )
    cycle_epochs: float | None = setting(
        4.0,
        "The length of the learning rate's cycles; null for one decay that ends with training.",
        TINY,
        math.inf,
    )
    warmup_epochs: float = setting(0.0, "The learning rate rises from 0 for so long.", 0, 100_000)
    weight_decay: float = setting(0.01, "AdamW's weight decay.", 0, 1000)
    clip: float = setting(1.0, "The gradient's norm is clipped to this.", TINY, math.inf)
    label_smoothing: float = setting(0.1, "Label smoothing of the caption loss.", 0, 1)
    mixup: float = setting(
        0.0,
        "Mix a lesser share of another clip's features in, drawn from Beta(this, this).",
        0,
        100,
    )
    feature_masks: float = setting(
        0.0, "Mask a stripe of steps and one of features, each of up to this share.", 0, 0.9
    )
    alpha: float = setting(0.95, "The audio branch's share in the twins' merge.", 0, 1)
    beta: float = setting(0.5, "The caption loss's share; the rest is contrastive.", 0, 1)
    temperature: float = setting(0.07, "The contrastive loss's temperature.", TINY, 1000)
    momentum: bool = setting(True, "Train a twin and merge it; if false, share one TRANSLATOR.")
    validations_per_epoch: int = setting(3, "How often to validate and save.", 1, 1000)
    monitor: str = setting(
        "cider_d", "The validation score that picks the model.", choices=(*METRICS, "cider", "loss")
    )
    patience: float = setting(
        4.0, "Stop after so many epochs without a better score.", TINY, math.inf
    )
    keep: int = setting(1, "Keep this many of the best checkpoints; if several, in best/.", 1, 100)
    keep_from: float = setting(0.0, "Keep no checkpoint from before this share of training.", 0, 1)
    min_tokens_quantile: float = setting(
        0.0, "Raise `decoding.min_tokens` to this quantile of the training captions' words.", 0, 0.9
    )
    devices: int = setting(1, "Processes on each machine, one for each GPU.", 1, 64)
    machines: int = setting(1, "Machines that train together.", 1, 1024)
    workers: int | None = setting(
        None,
        "Processes that load batches. By default, 4 on a GPU if the features are large.",
        0,
        64,
    )
    gradient_checkpointing: bool = setting(
        False, "Compute the decoder's layers again in the backward pass, to save memory."
    )
    accelerate: bool = setting(True, "Swap layers for faster ones that give the same results.")
    compile: bool = setting(False, "Compile the step for static shapes, with CUDA graphs on a GPU.")

    @property
    def processes(self) -> int:
        return self.devices * self.machines

    @property
    def metric(self) -> str:
        return self.monitor if self.monitor == "loss" else metric_name(self.monitor)

    @property
    def cycle(self) -> float:
        """A cycle's low point is its middle."""
        return self.cycle_epochs or 2.0 * self.epochs


@dataclass
class LoraSettings(Checked):
    rank: int = setting(0, "Freeze the decoder and train adapters of this rank; 0 is off.", 0, 1024)
    encoder_rank: int = setting(0, "Adapt the audio encoder with this rank; 0 is off.", 0, 1024)
    alpha: int = setting(16, "The adapters' output is scaled by alpha / rank.", 1, 4096)
    modules: list[str] = setting(
        ["q_proj", "v_proj", "q", "v", "c_attn", "query_key_value"], "The layers that get adapters."
    )


@dataclass
class ScstSettings(Checked):
    epochs: int = setting(0, "Epochs of self-critical training after cross-entropy.", 0, 100_000)
    lr: float = setting(0.1, "Its learning rates, as a share of the first stage's peaks.", TINY, 10)
    samples: int = setting(5, "Samples of each clip, which are each other's baseline.", 2, 64)
    cross_entropy: float = setting(
        0.1, "The weight of the caption loss that stays, and keeps captions fluent.", 0, 100
    )


@dataclass
class Settings(Checked):
    out: str = setting("checkpoints/run", "The run's folder.")
    seed: int = setting(0, "Seeds the weights, the batches and dropout.", 0, 2**31)
    encoder: str | list[str] = setting(
        "htsat", "The audio encoder: a name, a hub id or a folder. Those of a list are fused."
    )
    encoder_weights: str | list[str | None] | None = setting(
        None, "Its weights, if not the published ones. A list has null for those."
    )
    encoder_layer: LayerChoice | list[LayerChoice] = setting(
        None, "One of its layers, or `mix` for a learned mix of all. A list has one for each."
    )
    text_encoder: str = setting("instructor", "The frozen text encoder: a hub id or a folder.")
    bart: str | None = setting(
        "facebook/bart-base", "A pretrained BART, or null for a new one shaped by `model.bart`."
    )
    decoder: str | None = setting(
        None, "Any encoder-decoder or causal model of transformers, in place of `bart`."
    )
    prompt: str | None = setting(None, "Words that `decoder` reads after the audio.")
    init: str | None = setting(None, "A model to start from, whose shape and encoders are taken.")
    device: str = setting("auto", f"{DEVICES}. auto takes a CUDA GPU if there is one.")
    precision: str = setting(
        "auto", "auto takes bf16 where the hardware has it.", choices=("auto", "fp32", "bf16")
    )
    logger: str = setting(
        "tensorboard", "Where logs go besides metrics.csv.", choices=("tensorboard", "wandb", "csv")
    )
    score_test: bool = setting(True, "Caption and score the test split at the end.")
    data: DataSettings = field(default_factory=DataSettings)
    model: ModelConfig = field(default_factory=ModelConfig)
    train: TrainSettings = field(default_factory=TrainSettings)
    lora: LoraSettings = field(default_factory=LoraSettings)
    scst: ScstSettings = field(default_factory=ScstSettings)
    decoding: DecodingConfig = field(default_factory=DecodingConfig)

    @property
    def audio_weights(self) -> str | list[str | None] | None:
        return self.data.labels or self.encoder_weights

    @property
    def encoder_learns(self) -> bool:
        return bool(self.train.encoder_lr or self.lora.encoder_rank)

    def check(self) -> None:
        super().check()
        if not DEVICE.fullmatch(self.device):
            raise InvalidSetting(f"device is '{self.device}': choose {DEVICES}")
        if self.device not in ("auto", "cpu", "cuda") and self.train.processes > 1:
            raise InvalidSetting(
                f"device={self.device} is one device, and several processes need one each: "
                "set device=cuda, and choose the GPUs with CUDA_VISIBLE_DEVICES"
            )
        if self.lora.rank and not (self.bart or self.decoder or self.init):
            raise InvalidSetting("lora.rank would freeze a BART that is not trained: set decoder")
        if self.decoding.rerank and not self.model.text_branch:
            raise InvalidSetting("decoding.rerank needs a text branch: set model.text_branch=true")
        if self.encoder_learns and self.train.compile:
            raise InvalidSetting("train.compile needs a frozen encoder: leave it out")
        if len(self.data.weights) not in (0, sets := 1 + len(self.data.extra)):
            raise InvalidSetting(
                f"data.weights={self.data.weights} needs one for the main set and one for each in "
                f"data.extra: give {sets}, or data.weights=[]"
            )
        if self.train.gradient_checkpointing and self.train.compile:
            raise InvalidSetting("train.compile cannot do gradient_checkpointing: leave one out")
        if self.data.labels and self.encoder != "audioset-labels":
            raise InvalidSetting("data.labels is read by encoder=audioset-labels: add that")
