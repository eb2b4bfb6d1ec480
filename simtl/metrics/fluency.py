"""FENSE's fluency error detector (Zhou et al. 2022): six outputs from BERT's first token."""

import re
from collections.abc import Sequence
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModel

from simtl.metrics.bert import CaptionEncoder, loading, read_checkpoint
from simtl.metrics.files import model_folder
from simtl.metrics.measure import Floats

MOST_TOKENS = 64
ANY_ERROR = -1  # the outputs before it are five particular errors, which no score uses


def error_probabilities(candidates: Sequence[str], checkpoint: Path) -> Floats:
    stored = read_checkpoint(checkpoint)
    folder = model_folder(stored["model_type"])
    weights = dict(stored["state_dict"])
    weights.pop("encoder.embeddings.position_ids", None)  # a buffer that is no longer saved
    with loading(folder):
        encoder = AutoModel.from_config(AutoConfig.from_pretrained(folder, local_files_only=True))
        head = torch.nn.Linear(encoder.config.hidden_size, stored["num_classes"])
        torch.nn.ModuleDict({"encoder": encoder, "clf": head}).load_state_dict(weights)

    encode = CaptionEncoder(encoder, folder, MOST_TOKENS, lambda states: states[:, 0])
    with torch.inference_mode():
        logits = head(encode([re.sub(r"[^\w\s]", "", caption).lower() for caption in candidates]))
    probabilities: Floats = logits[:, ANY_ERROR].sigmoid().double().numpy()
    return probabilities
