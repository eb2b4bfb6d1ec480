"""Training our two heads: Whisper's, and the one that tells voices apart for YAMNet."""

from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor, nn

from recipes.audiocaps import training_labels
from recipes.listening import Response, responses
from recipes.sounds import CHILD, FEMALE, MALE, MUSIC, SPEECH, yamnet
from simtl.encoders import resample_steps
from simtl.encoders.whisper import Head
from simtl.progress import track

CROP, CROPS = 8, 64  # frames in a row of a batch, and rows
TRUTH = 0.3  # how far a target is raised towards a true label
VOICES = [MALE, FEMALE, CHILD]


def aligned(response: Response) -> Tensor:
    """YAMNet's scores on Whisper's frames, of which each of YAMNet's covers two."""
    scores = yamnet().classify(response["yamnet"].float())
    frames = torch.arange(len(response["whisper"]))
    return (
        scores[(frames - 1).clamp(0, len(scores) - 1)] + scores[frames.clamp(max=len(scores) - 1)]
    ) / 2


def voice_targets(labels: Tensor, speech: Tensor) -> Tensor:
    """(frames, 3), weighted by how much speech there is. All 0 where the speaker is unknown."""
    voices = labels[:, VOICES].float()
    one = (voices > 0.02).sum(1, keepdim=True) == 1
    most = voices >= 0.7 * labels[:, SPEECH, None]
    return (voices > 0.05) * one * most * speech[:, None]


def train_whisper_head(data: Path, parts: list[str], epochs: int) -> Head:
    """It learns YAMNet's scores, raised towards the true labels where the sounds have some."""
    torch.manual_seed(0)
    clips = [response for part in parts for response in responses(data, part)]
    targets, voices = [], []
    for clip in clips:
        scores = aligned(clip)
        labels = resample_steps(clip["labels"], len(scores)).clamp(max=1)
        when = ((scores + 0.01) / (scores.amax(0) + 0.01)).sqrt()  # labels are of whole clips
        targets.append((scores + (1 - scores) * TRUTH * labels * when).bfloat16())
        voices.append(voice_targets(labels, scores[:, SPEECH]))
    features = torch.cat([clip["whisper"].bfloat16() for clip in clips])
    targets, voices = torch.cat(targets), torch.cat(voices)
    spread, centre = torch.std_mean(features[::16].float(), 0)
    features.sub_(centre).div_(spread)
    lengths = torch.tensor([len(clip["whisper"]) for clip in clips])
    starts = lengths.cumsum(0) - lengths
    # The collections are rich in effects and poor in traffic and tools. Drawing clips unevenly
    # makes up for some of that, and the head's biases for some more.
    means = torch.stack([part.float().mean(0) for part in targets.split(lengths.tolist())])
    shortage = _shortage(data, means)
    odds = lengths.sqrt() * (means @ shortage / (means.sum(1) + 0.3)).exp()

    def crops() -> Tensor:
        """(CROPS, CROP) frame numbers. A short clip goes round again."""
        chosen = torch.multinomial(odds, CROPS, replacement=True)
        first = (torch.rand(CROPS) * (lengths[chosen] - CROP + 1).clamp(min=1)).long()
        return starts[chosen, None] + (first[:, None] + torch.arange(CROP)) % lengths[chosen, None]

    head = Head()
    head.classes.bias.data = (targets[::16].float().mean(0) + 1e-4).logit()

    def loss() -> Tensor:
        one, other = crops(), crops()
        share = torch.rand(CROPS, 1, 1).pow(2) / 2  # mixup
        x = features[one].lerp(features[other], share.bfloat16())
        x *= F.dropout(torch.ones(CROPS, 1, x.shape[2]), 0.3).bfloat16()
        with torch.autocast("cpu", torch.bfloat16):
            classes, speakers = head(x)
        wanted = targets[one].float().lerp(targets[other].float(), share)
        tagging = F.binary_cross_entropy_with_logits(classes.float(), wanted, reduction="sum")
        voicing = voices[one].lerp(voices[other], share) * speakers.float().log_softmax(2)
        return (tagging - 2 * voicing.sum()) / (CROPS * CROP)

    _fit(head, loss, epochs * len(features) // (CROP * CROPS), 1.5e-3, 0.1)
    head.classes.bias.data += 0.3 * shortage
    fold(head.input, centre, spread)
    return head


def _shortage(data: Path, scores: Tensor) -> Tensor:
    """Clips' scores (clips, 527) -> the log of how much commoner each class is in AudioCaps."""
    wanted = torch.tensor(training_labels(data)).mean(0) * 0.4  # a labelled class's usual score
    wanted[MUSIC] = scores[:, MUSIC].mean()  # AudioCaps leaves music out
    return ((wanted + 2e-3) / (scores.mean(0) + 2e-3)).log()


def _fit(head: nn.Module, loss: Callable[[], Tensor], steps: int, lr: float, decay: float) -> None:
    optimiser = torch.optim.AdamW(head.parameters(), lr, weight_decay=decay, fused=True)
    for step in track(range(steps), "Training a head"):
        optimiser.param_groups[0]["lr"] = lr * min((step + 1) / 50, 1 - step / steps)
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()


@torch.no_grad()
def fold(layer: nn.Linear, centre: Tensor, spread: Tensor) -> None:
    """The layer learned from standardised features. Now it takes them as they are."""
    layer.weight.copy_((layer.weight / spread).half())  # rounded as stored, for the bias's sake
    layer.bias -= layer.weight @ centre


def save_head(head: nn.Module, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    weights = head.state_dict()
    save_file({name: t.half() if t.ndim > 1 else t for name, t in weights.items()}, path)
    path.chmod(0o644)
