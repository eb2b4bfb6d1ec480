"""The text branch's TRANSLATOR, and its momentum merge with the audio branch's.

Both start a step at W and take their own AdamW step, to W + a and W + t. The merge is

    alpha (W + a) + (1 - alpha) (W + t)  =  W + alpha a + (1 - alpha) t

and a step is proportional to the learning rate. So the twin keeps its own gradients and moments
but shares W's memory, and each branch steps at its share of the rate. Nothing is left to merge.
"""

from torch import Tensor, nn

from simtl.model.translator import Translator


class Twin(nn.Module):
    def __init__(self, translator: Translator, alpha: float) -> None:
        super().__init__()
        self.originals = translator.text_parameters()
        self.copies = nn.ParameterList(nn.Parameter(p.data) for p in self.originals)
        self.shares = dict.fromkeys(translator.parameters(), alpha)
        self.shares |= dict.fromkeys(self.copies, 1 - alpha)

    def pairs(self) -> dict[Tensor, Tensor]:
        """Each original and its twin, in the same memory again if a move has parted them."""
        pairs: dict[Tensor, Tensor] = dict(zip(self.originals, self.copies, strict=True))
        for original, copy in pairs.items():
            copy.data = original.data
        return pairs

    def share_of_rate(self, parameter: nn.Parameter) -> float:
        return self.shares.get(parameter, 1.0)
