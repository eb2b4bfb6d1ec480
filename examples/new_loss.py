"""Add a loss that pulls each clip towards its caption. Arguments are those of `simtl train`:

python examples/new_loss.py experiment=small data.manifest=clips.csv
"""

import sys

import torch.nn.functional as F

from simtl.training import Objective, read_settings, train


class WithAlignment(Objective):
    def losses(self, output, targets, batch):
        losses = super().losses(output, targets, batch)
        distance = 1 - F.cosine_similarity(output.audio_state, output.text_state)
        alignment = distance.mean() * batch.weight
        return losses | {"loss": losses["loss"] + 0.2 * alignment, "alignment_loss": alignment}


if __name__ == "__main__":
    settings = read_settings(sys.argv[1:])
    print(train(settings, objective=WithAlignment).validation)
