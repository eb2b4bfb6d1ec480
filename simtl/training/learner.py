"""One step of learning: the losses, the optimiser and the clipping."""

from collections import defaultdict

import torch
import torch.distributed.nn.functional
from torch import Tensor, nn

from simtl.model import SimTLNet, Training, Twin
from simtl.model.losses import caption_loss, contrastive_loss
from simtl.model.runners import SkippingPadding
from simtl.training.batches import PADDING, Batch
from simtl.training.settings import TrainSettings


class Learner(nn.Module):
    prompt: Tensor

    def __init__(
        self, model: SimTLNet, prompt: list[int], settings: TrainSettings, dtype: torch.dtype
    ) -> None:
        super().__init__()
        self.model, self.settings, self.dtype = model, settings, dtype
        self.register_buffer("prompt", torch.tensor(prompt), persistent=False)
        self.twin = None
        if model.translator and model.text_projection and settings.momentum:
            self.twin = Twin(model.translator, settings.alpha)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """The loss and its parts. Their mean over processes is the whole batch's."""
        settings, bart = self.settings, self.model.bart
        run = Training(self.dtype, self.twin.pairs() if self.twin else None)
        cache, states = self.model(batch.audio, batch.text, run)

        said = torch.cat([self.prompt.expand(len(batch.tokens), -1), batch.tokens[:, :-1]], 1)
        if said.is_cpu:  # on a GPU, the extra launches would cost more than the padding
            run = SkippingPadding(self.dtype, said != PADDING)
        # An alias made before the lookup hands in its gradient after the lookup's sparse one.
        # Only in that order does autograd add them without a second table.
        table = bart.shared.weight[...]
        words = bart.decode(said.clamp_min(0), cache, run)[:, len(self.prompt) - 1 :]
        real = batch.tokens != PADDING
        words, targets = words[real].to(self.dtype), batch.tokens[real]
        caption = caption_loss(words, table, targets, settings.label_smoothing)
        caption = caption * (settings.processes / batch.all_tokens)
        if batch.text is None:
            return {"loss": caption, "caption_loss": caption}

        pairs = states.unflatten(0, (2, -1))
        if settings.processes > 1:  # every process's rows are negatives
            whole = pairs.new_zeros(2, len(batch.related), pairs.shape[2])
            pairs = torch.distributed.nn.functional.all_reduce(
                whole.index_copy(1, batch.places, pairs)
            )
        contrast = contrastive_loss(pairs[0], pairs[1], batch.related, settings.temperature)
        loss = settings.beta * caption + (1 - settings.beta) * contrast
        return {"loss": loss, "caption_loss": caption, "contrastive_loss": contrast}

    def optimiser(self) -> torch.optim.AdamW:
        settings, by_rate = self.settings, defaultdict(list)
        for name, parameter in self.named_parameters():
            own = settings.projection_lr if "_projection." in name else settings.translator_lr
            rate = settings.lr if own is None or ".bart." in name else own
            share = self.twin.share_of_rate(parameter) if self.twin else 1
            # Twins share memory, so they must never be stepped by the same kernel launch.
            by_rate[rate * share, name.startswith("twin.")].append(parameter)
        groups = [{"params": p, "lr": lr, "peak_lr": lr} for (lr, _), p in by_rate.items()]
        return torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True)

    def clip(self, optimiser: torch.optim.Optimizer) -> Tensor:
        """Return the gradient's norm. The fused step divides by the excess as it goes."""
        grads = [p.grad.flatten() for p in self.parameters() if p.grad is not None]
        if grads[0].is_cpu:  # BLAS is several times faster there than `norm`
            norm = torch.stack([grad @ grad for grad in grads]).sum().sqrt()
        else:
            norm = nn.utils.get_total_norm(grads)
        optimiser.grad_scale = (norm / self.settings.clip).clamp_min(1)  # type: ignore[attr-defined]
        return norm
