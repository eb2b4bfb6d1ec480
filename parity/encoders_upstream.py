"""Each encoder as its authors wrote it, with seeded weights saved in the published layout."""

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import torch
import transformers
from torch import Tensor, nn

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.encoders.standins import convnext_tensors, randomise

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
warnings.filterwarnings("ignore", "torch.meshgrid")


@dataclass
class Upstream:
    weights: str | None  # for `load_audio_encoder`
    frames: Callable[[Tensor], Tensor]  # (batch, samples) -> (batch, frames, width)


def stand_in(name: str, **members: object) -> None:
    sys.modules[name] = ModuleType(name)
    vars(sys.modules[name]).update(members)


def import_alone(name: str) -> ModuleType:
    """Without running its packages' `__init__`: some download models, or need torchvision."""
    top, *inner = name.split(".")[:-1]
    folder = Path(find_spec(top).submodule_search_locations[0])
    for depth in range(len(inner) + 1):
        stand_in(".".join([top, *inner[:depth]]), __path__=[str(folder.joinpath(*inner[:depth]))])
    return import_module(name)


def tap(module: nn.Module, run: Callable[[], object]) -> tuple[Tensor, Tensor]:
    """What went into `module` and what came out of it."""
    seen = []
    with module.register_forward_hook(lambda _, inputs, output: seen.append((inputs[0], output))):
        run()
    return seen[0]


def saved(content: object, path: Path, **options: object) -> str:
    torch.save(content, path, **options)
    return str(path)


def cnn14(folder: Path) -> Upstream:
    stand_in("matplotlib", pyplot=None)
    stand_in("matplotlib.pyplot")
    model = import_alone("panns_inference.models").Cnn14(32000, 1024, 320, 64, 50, 14000, 527)
    content = {"model": randomise(model).state_dict()}
    return Upstream(
        saved(content, folder / "cnn14.pth", _use_new_zipfile_serialization=False),
        lambda waves: tap(model.conv_block6, lambda: model(waves))[1].mean(3).mT,
    )


def htsat(folder: Path) -> Upstream:
    module = import_alone("msclap.models.htsat")
    model = randomise(module.HTSAT_Swin_Transformer(config=module.config))
    return Upstream(
        saved({"state_dict": model.state_dict(prefix="sed_model.")}, folder / "htsat.ckpt"),
        lambda waves: tap(model.tscam_conv, lambda: model(waves))[0].mean(2).mT,
    )


def clap(folder: Path) -> Upstream:
    """transformers' classes, which are the ones that the published checkpoint is for."""
    model = randomise(transformers.ClapAudioModel(transformers.ClapAudioConfig()))
    extract = transformers.ClapFeatureExtractor(frequency_min=50, truncation="rand_trunc")

    def frames(waves: Tensor) -> Tensor:
        mel = extract(list(waves.numpy()), sampling_rate=48_000, return_tensors="pt")
        return model(mel["input_features"]).last_hidden_state.mean(2).mT

    return Upstream(saved(model.state_dict(prefix="audio_model."), folder / "clap.bin"), frames)


def convnext(folder: Path) -> Upstream:
    stand_in("conette.transforms.audio.speed_perturb", SpeedPerturbation=None)
    stand_in("conette.transforms.mixup", pann_mixup=None)
    model = import_alone("conette.nn.encoders.convnext").convnext_tiny(
        after_stem_dim=[252, 56], use_speed_perturb=False, return_frame_outputs=True
    )
    scales = {
        k.replace("gamma", "scale_layer"): t for k, t in convnext_tensors().items() if "gamma" in k
    }
    randomise(model).load_state_dict(scales, strict=False)  # seeded by their published names
    return Upstream(
        saved({"model": model.state_dict()}, folder / "convnext.pth"),
        lambda waves: model(waves, torch.tensor([waves.shape] * len(waves)))["frame_embs"].mT,
    )


def whisper(_: Path) -> Upstream:
    """Published weights. Upstream pads every clip to 30 s."""
    model = transformers.WhisperModel.from_pretrained("openai/whisper-base").encoder
    extract = transformers.WhisperFeatureExtractor()

    def frames(waves: Tensor) -> Tensor:
        mel = extract(list(waves.numpy()), sampling_rate=16_000, return_tensors="pt")
        return model(mel.input_features).last_hidden_state

    return Upstream(None, frames)


def wav2vec2(_: Path) -> Upstream:
    """Published weights."""
    return speech(transformers.Wav2Vec2Model.from_pretrained("facebook/wav2vec2-base-960h"), None)


def hubert(folder: Path) -> Upstream:
    model = randomise(transformers.HubertModel(transformers.HubertConfig()))
    model.save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return speech(model, str(folder))


def speech(model: nn.Module, weights: str | None) -> Upstream:
    extract = transformers.Wav2Vec2FeatureExtractor()

    def frames(waves: Tensor) -> Tensor:
        inputs = extract(list(waves.numpy()), sampling_rate=16_000, return_tensors="pt")
        return model(inputs.input_values).last_hidden_state

    return Upstream(weights, frames)


def instructor(folder: Path) -> Callable[[str, list[str]], list[Tensor]]:
    """InstructorEmbedding's own tokenising and masking, over the model in `folder`."""

    class Base(nn.Module):
        def _load_model(self, source: str, *_: object) -> None:
            self.auto_model = transformers.T5EncoderModel.from_pretrained(source)

    stand_in("sentence_transformers", SentenceTransformer=nn.Module)
    stand_in("sentence_transformers.models", Transformer=Base)
    model = import_alone("InstructorEmbedding.instructor").INSTRUCTOR_Transformer(str(folder))

    def states(instruction: str, captions: list[str]) -> list[Tensor]:
        output = model(model.tokenize([[instruction, caption] for caption in captions]))
        rows = zip(output["token_embeddings"], output["attention_mask"], strict=True)
        return [row[mask.bool()] for row, mask in rows]

    return states


AUDIO = {each.__name__: each for each in (htsat, clap, cnn14, convnext, whisper, wav2vec2, hubert)}
