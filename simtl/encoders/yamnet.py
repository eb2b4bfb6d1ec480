"""YAMNet, read from Google's own TensorFlow Lite file: its embeddings and its AudioSet scores."""

import hashlib
import struct
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from simtl.audio.mel import SpecAugment, power
from simtl.encoders.base import HEARD_AUDIOCAPS, AudioEncoder
from simtl.encoders.tags import BUILT_IN, CLASSES, amplify_quiet, load_head, share_speech
from simtl.encoders.weights import download, fingerprint
from simtl.errors import SimtlError
from simtl.files import expand

SHA256 = "10c95ea3eb9a7bb4cb8bddf6feb023250381008177ac162ce169694d05c317de"
SIZE = 4_126_810
ADDRESSES = (
    "https://storage.googleapis.com/mediapipe-assets/"
    "yamnet_audio_classifier_with_metadata.tflite?generation=1661875980774466",
    "https://storage.googleapis.com/download.tensorflow.org/models/tflite/task_library/"
    "audio_classification/android/lite-model_yamnet_classification_tflite_1.tflite",
    "https://raw.githubusercontent.com/tensorflow/tflite-support/"
    "8674f230eecd3d8da484b93ebd6d810e93ac8b5b/tensorflow_lite_support/cc/test/testdata/task/audio/"
    "yamnet_audio_classifier_with_metadata.tflite",
)
VOICES = BUILT_IN / "builtin/voices.safetensors"
# Male and female speech, battle cry, male and female singing, funny music
UNKNOWN_CLASSES = (1, 2, 12, 32, 33, 277)

WINDOW, HOP, FFT = 400, 160, 512  # samples
PATCH, PATCH_HOP = 96, 48  # mel frames
PATCHES_AT_ONCE = 21  # ten seconds; more would overflow the CPU's cache

# The checksum fixes the graph, so its tensors are found by number. A layer's three follow one
# another: weight, bias, output.
HANN, MEL_FILTERS, INPUT, CLASSIFIER = 11, 22, 32, 116
CONVOLUTIONS = range(33, 114, 3)
STRIDED = (33, 42, 54, 66, 102)
MIDDLE_LAYERS, MIDDLE_WIDTH = (10, 16), 4096
TYPES = {0: "<f4", 2: "<i4", 9: "i1"}


class YAMNet(AudioEncoder):
    """MobileNet on patches of 0.96 s, one every 0.48 s."""

    sample_rate, width = 16_000, 1024
    caveats = frozenset({HEARD_AUDIOCAPS})  # it was trained on AudioSet
    batchable = True
    window: Tensor
    filters: Tensor
    known: Tensor
    class_weight: Tensor
    class_bias: Tensor

    def __init__(self, weights: str | None = None) -> None:
        super().__init__()
        file = TFLite(read_published(expand(weights) if weights else published()))
        self.fingerprint = fingerprint("yamnet", SHA256)
        self.register_buffer("window", file.values(HANN))
        self.register_buffer("filters", file.values(MEL_FILTERS).T.contiguous())
        self.loudest = file.largest(INPUT)
        self.network = nn.Sequential(*(Convolution(file, number) for number in CONVOLUTIONS))
        self.requires_grad_(False)
        for name, values in zip(
            ("class_weight", "class_bias"), file.layer(CLASSIFIER), strict=True
        ):
            self.register_buffer(name, values)
        self.register_buffer("known", torch.tensor(np.delete(range(CLASSES), UNKNOWN_CLASSES)))

    def prepare(self) -> None:
        self.network.to(self.hardware.dtype)

    def pad(self, wave: Tensor) -> Tensor:
        """To a whole number of patches, so that the end of the clip is heard."""
        missing = WINDOW + (PATCH - 1) * HOP - len(wave)
        return F.pad(wave, (0, max(missing, missing % (PATCH_HOP * HOP))))

    def forward(self, waves: Tensor, augment: SpecAugment) -> Tensor:
        return self.features(waves, augment)[0]

    def features(self, waves: Tensor, augment: SpecAugment) -> tuple[Tensor, Tensor]:
        """For each patch, its embedding (batch, patches, 1024), and two middle layers' means over
        time (batch, patches, 4096), which still know the pitch."""
        with torch.autocast(waves.device.type, enabled=False):
            spectrum = torch.fft.rfft(waves.unfold(1, WINDOW, HOP) * self.window, FFT)
            mel = (
                (power(spectrum).sqrt_() @ self.filters).add_(1e-3).log_().clamp_(max=self.loudest)
            )
            # One pass over the whole mel would be cheaper but wrong: the network was trained with
            # zeros around each patch.
            patches = augment.with_means(mel).unfold(1, PATCH, PATCH_HOP).mT
            images = patches.flatten(0, 1)[..., None].permute(0, 3, 1, 2)  # channels last
            parts = images.split(PATCHES_AT_ONCE if images.is_cpu else len(images))
            last, middle = map(torch.cat, zip(*map(self._layers, parts), strict=True))
        return last.unflatten(0, patches.shape[:2]), middle.unflatten(0, patches.shape[:2])

    def _layers(self, x: Tensor) -> tuple[Tensor, Tensor]:
        middle = []
        for number, layer in enumerate(self.network):
            x = layer(x)
            if number in MIDDLE_LAYERS:
                middle.append(x.permute(0, 2, 3, 1).flatten(2).float().mean(1))
        return x.permute(0, 2, 3, 1).flatten(1, 2).float().mean(1), torch.cat(middle, 1)

    def classify(self, embeddings: Tensor) -> Tensor:
        """(..., 1024) -> Google's scores (..., 527), with 0 for the classes that YAMNet lacks."""
        scores = F.linear(embeddings, self.class_weight, self.class_bias).sigmoid_()
        return scores.new_zeros(*scores.shape[:-1], CLASSES).index_copy_(-1, self.known, scores)


class YAMNetTags(YAMNet):
    """Google's scores, and for male and female speech those of a linear layer of our own."""

    width = CLASSES

    def __init__(self, weights: str | None = None) -> None:
        super().__init__(weights)
        self.voices = nn.Linear(MIDDLE_WIDTH, 3)
        voices = {"voices": load_head(self.voices, VOICES)}
        self.fingerprint = fingerprint("yamnet-tags", SHA256, voices)

    def forward(self, waves: Tensor, augment: SpecAugment) -> Tensor:
        embeddings, middle = self.features(amplify_quiet(waves), augment)
        with torch.autocast(waves.device.type, enabled=False):
            return share_speech(self.classify(embeddings), self.voices(middle))


class Convolution(nn.Module):
    """With TensorFlow's "same" padding, and a ReLU that stops where the file's integers do."""

    def __init__(self, file: "TFLite", number: int) -> None:
        super().__init__()
        weight, bias = file.layer(number)
        depthwise = len(weight) == 1
        weight = weight.permute(3, 0, 1, 2) if depthwise else weight.permute(0, 3, 1, 2)
        self.strided, self.largest = number in STRIDED, file.largest(number + 2)
        (outputs, inputs, kernel, _), groups = weight.shape, len(weight) if depthwise else 1
        stride, padding = (2, 0) if self.strided else (1, kernel // 2)
        with torch.device("meta"):
            self.conv = nn.Conv2d(inputs * groups, outputs, kernel, stride, padding, groups=groups)
        self.conv.load_state_dict({"weight": weight, "bias": bias}, assign=True)

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.conv.weight.dtype)
        y: Tensor = self.conv(F.pad(x, (0, 1, 0, 1)) if self.strided else x)
        return y.clamp_(0, self.largest)


class TFLite:
    """The tensors of a TensorFlow Lite model's first graph. The file is a FlatBuffer."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        model = self._follow(0)
        self.buffers = self._tables(model, 4)
        self.tensors = self._tables(self._tables(model, 2)[0], 0)

    def values(self, number: int) -> Tensor:
        """As stored, but in float32."""
        tensor = self.tensors[number]
        kind = self.content[at] if (at := self._field(tensor, 1)) else 0
        [buffer] = struct.unpack_from("<I", self.content, self._field(tensor, 2))
        values = self._vector(self.buffers[buffer], 0, "u1").view(TYPES[kind])
        return torch.from_numpy(values.astype(np.float32).reshape(self._vector(tensor, 0, "<i4")))

    def quantisation(self, number: int) -> tuple[Tensor, int]:
        """The scale of each output channel, or one for all, and the integer that stands for 0."""
        table = self._follow(self._field(self.tensors[number], 4))
        return torch.tensor(self._vector(table, 2, "<f4")), int(self._vector(table, 3, "<i8")[0])

    def largest(self, number: int) -> float:
        scale, zero = self.quantisation(number)
        return float(scale) * (127 - zero)

    def layer(self, number: int) -> tuple[Tensor, Tensor]:
        """The weight with this number and its bias, as real numbers."""
        weight, scales = self.values(number), self.quantisation(number)[0]
        weight *= scales if len(weight) == 1 else scales.view(-1, *[1] * (weight.ndim - 1))
        return weight, self.values(number + 1) * scales * self.quantisation(number - 1)[0]

    def _follow(self, at: int) -> int:
        return at + int(struct.unpack_from("<I", self.content, at)[0])

    def _field(self, table: int, field: int) -> int:
        """Where a table's field lies, or 0 if it has its default."""
        directory = table - struct.unpack_from("<i", self.content, table)[0]
        [offset] = struct.unpack_from("<H", self.content, directory + 4 + 2 * field)
        return int(offset and table + offset)

    def _vector(self, table: int, field: int, dtype: str) -> np.ndarray:
        start = self._follow(self._field(table, field))
        [length] = struct.unpack_from("<I", self.content, start)
        return np.frombuffer(self.content, dtype, length, start + 4)

    def _tables(self, table: int, field: int) -> list[int]:
        first = self._follow(self._field(table, field)) + 4
        offsets = self._vector(table, field, "<u4").tolist()
        return [first + 4 * index + offset for index, offset in enumerate(offsets)]


def read_published(path: Path) -> bytes:
    if not path.is_file():
        raise SimtlError(f"{path} does not exist or is not a file: give the path of yamnet.tflite")
    content = path.read_bytes() if path.stat().st_size == SIZE else b""
    if hashlib.sha256(content).hexdigest() != SHA256:
        raise SimtlError(f"{path} is not Google's YAMNet file, or is damaged: get {ADDRESSES[1]}")
    return content


def published() -> Path:
    try:
        return download(ADDRESSES, "yamnet.tflite", f"sha256:{SHA256}")
    except SimtlError as error:
        raise SimtlError(
            "YAMNet could not be downloaded from any of its addresses: use --model builtin-whisper"
            f", which needs only the Hugging Face hub, or get {ADDRESSES[1]} another way and give "
            "it with --encoder-weights (in training, init=builtin-whisper or encoder_weights=)"
        ) from error
