"""The loss of one batch. A new loss goes here."""

import torch
from torch import Tensor, nn

from simtl.encoders import AudioEncoder, resample_steps
from simtl.hardware import Hardware
from simtl.model import IGNORE, Output, SimTLNet, caption_loss, contrastive_loss
from simtl.training.batches import Batch
from simtl.training.settings import TrainSettings


class Objective(nn.Module):
    """`model` is called as SimTLNet is. A subclass's parameters learn and resume too."""

    def __init__(self, model: nn.Module, settings: TrainSettings, hardware: Hardware) -> None:
        super().__init__()
        self.model, self.settings, self.hardware = model, settings, hardware
        # Picking out the real tokens gives shapes that vary, and makes a GPU's host wait.
        self.skip_padding = (
            hardware.device.type == "cpu" and settings.accelerate and not settings.compile
        )

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """The loss and its parts. Summed over a step's batches and averaged over the processes,
        they are those of the whole step."""
        keep = batch.targets != IGNORE if self.skip_padding else None
        with self.hardware.autocast():
            output = self.model(batch.audio, batch.tokens, batch.text, keep)
        return self.losses(output, batch.targets if keep is None else batch.targets[keep], batch)

    def losses(self, output: Output, targets: Tensor, batch: Batch) -> dict[str, Tensor]:
        """`targets` go with `output.logits`, whether or not padding was skipped. All is logged."""
        smoothing, beta = self.settings.label_smoothing, self.settings.beta
        caption = caption_loss(output.logits, targets, smoothing) * batch.token_weight
        if output.text_state is None:
            return {"loss": caption, "caption_loss": caption}

        audio, text = self._of_all_processes(output.audio_state, output.text_state, batch)
        contrastive = contrastive_loss(audio, text, batch.related, self.settings.temperature)
        contrastive = contrastive * batch.weight
        loss = beta * caption + (1 - beta) * contrastive
        return {"loss": loss, "caption_loss": caption, "contrastive_loss": contrastive}

    def _of_all_processes(self, audio: Tensor, text: Tensor, batch: Batch) -> tuple[Tensor, ...]:
        """Every process's rows are negatives, but each has the gradient of only its own."""
        states, processes = torch.stack([audio, text]).float(), self.settings.processes
        if len(batch.places) == len(batch.related):
            return states.unbind()
        whole = states.new_zeros(2, len(batch.related), states.shape[2])
        torch.distributed.all_reduce(whole.index_copy_(1, batch.places, states.detach()))
        # Gradients will be averaged over the processes, so each share is scaled up.
        return whole.index_add(1, batch.places, (states - states.detach()) * processes).unbind()


class Step(nn.Module):
    """All that learns in a run, and its losses on a batch."""

    def __init__(self, model: SimTLNet, objective: Objective) -> None:
        super().__init__()
        self.model, self.objective = model, objective
        self.encoder: AudioEncoder | None = None  # one that learns

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        audio, settings = batch.audio, self.objective.settings
        if self.encoder is not None:
            frames = self.encoder.learn([wave.numpy() for wave in batch.waves], batch.seeds)
            audio = torch.stack([resample_steps(each, self.model.config.steps) for each in frames])
        if settings.mixup:
            audio = mixup(audio, settings.mixup)
        if settings.feature_masks:
            audio = mask_stripes(audio, settings.feature_masks, self.model.audio_projection.centre)
        return self.losses(batch._replace(audio=audio))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        losses: dict[str, Tensor] = self.objective(batch)
        return losses

    def tensors(self) -> dict[str, Tensor]:
        """Parameters and buffers: the model's by their own names, the others by their owner's."""
        tensors: dict[str, Tensor] = self.model.state_dict(keep_vars=True)
        in_model, everything = set(map(id, tensors.values())), self.state_dict(keep_vars=True)
        return tensors | {name: t for name, t in everything.items() if id(t) not in in_model}

    def learning(self) -> dict[str, Tensor]:
        """The trainable parameters, named alike. A tied one comes once."""
        parameters = self.named_parameters()
        return {name.removeprefix("model."): p for name, p in parameters if p.requires_grad}


def mixup(audio: Tensor, concentration: float) -> Tensor:
    """Each row keeps its caption, so it keeps the greater share. Batches are already shuffled."""
    shares = torch.distributions.Beta(concentration, concentration).sample((len(audio), 1, 1))
    lesser = shares.minimum(1 - shares).to(audio.device, non_blocking=True)
    return audio.lerp(audio.roll(1, 0), lesser)


def mask_stripes(audio: Tensor, share: float, fill: Tensor) -> Tensor:
    """SpecAugment on features: in each row, a run of steps and a run of features become `fill`."""

    def stripe(length: int) -> Tensor:
        width = share * length * torch.rand(len(audio), 1)
        start, places = (length - width) * torch.rand_like(width), torch.arange(length) + 0.5
        return ((start <= places) & (places < start + width)).to(audio.device, non_blocking=True)

    masked = stripe(audio.shape[1])[:, :, None] | stripe(audio.shape[2])[:, None]
    return torch.where(masked, fill, audio)
