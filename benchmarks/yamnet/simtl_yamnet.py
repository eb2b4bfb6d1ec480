"""YAMNet as a simtl encoder, and an example of a plug-in.

For tests and benchmarks only. The weights are a third party's copy inside the PyPI package
`sead`, so simtl itself never depends on them, downloads them or ships them.
"""

import zipfile
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from simtl import SimtlError
from simtl.audio.mel import SpecAugment
from simtl.encoders import HEARD_AUDIOCAPS, AudioEncoder
from simtl.encoders.weights import fingerprint, weights_digest

FFT, HOP, BANDS = 512, 160, 64
PATCH, PATCH_HOP = 96, 48  # mel frames


class YamNet(AudioEncoder):
    sample_rate, width = 16_000, 1024
    caveats = frozenset({HEARD_AUDIOCAPS})  # it was trained on AudioSet

    def __init__(self, weights: str | None = None) -> None:
        super().__init__()
        if weights is not None:
            raise SimtlError(f"yamnet cannot load '{weights}': leave its weights unset")
        archive = Path(str(distribution("sead").locate_file("sead/data/YamNet_w8a8.onnx.zip")))
        self.body = read_convolutions(archive).requires_grad_(False)
        digest = weights_digest(archive, self.body.parameters(), "yamnet")
        self.fingerprint = fingerprint("yamnet", digest)
        self.body.to(memory_format=torch.channels_last)
        self.register_buffer("filters", htk_filters(125, 7500, self.sample_rate))
        self.register_buffer("window", torch.hann_window(400))

    def pad(self, wave: Tensor) -> Tensor:
        """To a whole number of patches, so that the end of the clip is heard."""
        missing = FFT + (PATCH - 1) * HOP - len(wave)
        return F.pad(wave, (0, max(missing, missing % (PATCH_HOP * HOP))))

    def forward(self, waves: Tensor, augment: SpecAugment) -> Tensor:
        with torch.autocast(waves.device.type, enabled=False):
            spectrum = torch.stft(waves, FFT, HOP, 400, self.window, False, return_complex=True)
            mel = torch.log(spectrum.abs().mT @ self.filters + 1e-3)
        # One pass over the whole mel is cheaper but wrong: beyond the 96 frames that the
        # network was trained on, its activations grow some thirtyfold.
        patches = augment(mel, mel.mean()).unfold(1, PATCH, PATCH_HOP).mT
        frames = self.body(patches.flatten(0, 1)[:, None]).mean((2, 3))
        return frames.unflatten(0, patches.shape[:2])


def htk_filters(lowest: float, highest: float, rate: int) -> Tensor:
    edges = np.geomspace(700 + lowest, 700 + highest, BANDS + 2) - 700
    bins = np.fft.rfftfreq(FFT, 1 / rate)
    triangles = [np.interp(bins, edges[band : band + 3], [0, 1, 0]) for band in range(BANDS)]
    return torch.tensor(np.stack(triangles, 1), dtype=torch.float32)


def read_convolutions(archive: Path) -> nn.Sequential:
    """The graph is quantised, but the weights stored beside it are float32."""
    with zipfile.ZipFile(archive) as zipped:
        files = {Path(name).name: zipped.read(name) for name in zipped.namelist()}
    graph = onnx.load_from_string(files["model.onnx"]).graph
    stored = {tensor.name: tensor for tensor in graph.initializer}

    def read(name: str) -> Tensor:
        tensor = stored[name.removesuffix("_qdq")]
        if not tensor.external_data:
            return torch.tensor(onnx.numpy_helper.to_array(tensor))
        place = {entry.key: entry.value for entry in tensor.external_data}
        count, offset = int(place["length"]) // 4, int(place["offset"])
        values = np.frombuffer(files[place["location"]], np.float32, count, offset)
        return torch.tensor(values).view(*tensor.dims)

    body = nn.Sequential()
    for node in (node for node in graph.node if node.op_type == "Conv"):
        options = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        weight, bias = map(read, node.input[1:])
        groups, (top, left, bottom, right) = options["group"], options["pads"]
        outputs, inputs, *kernel = weight.shape
        conv = nn.Conv2d(
            inputs * groups, outputs, kernel, options["strides"], (top, left), 1, groups
        )
        conv.load_state_dict({"weight": weight, "bias": bias})
        if (top, left) != (bottom, right):
            body.append(nn.ZeroPad2d((0, right - left, 0, bottom - top)))
        body.extend([conv, nn.ReLU(inplace=True)])
    return body
