"""From a frozen encoder's frames to sentences, and to embeddings."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from simtl import fast
from simtl.checkpoint import Checkpoint
from simtl.decoding import (
    DecodingConfig,
    Ensemble,
    Hypothesis,
    Scored,
    beam_search,
    best_first,
    blend,
    consensus,
    distinct,
    sample,
)
from simtl.encoders import Frames, TextEncoder, resample_steps
from simtl.errors import SimtlError
from simtl.hardware import Hardware
from simtl.metrics import normalise
from simtl.metrics.measure import Floats
from simtl.model import Decoder, SimTLNet, TransformersDecoder, Vocabulary

ROWS_AT_ONCE = {"cpu": 128, "mps": 256, "cuda": 1024}  # clips times beams, with bart-base


class Generator:
    """Several checkpoints decode as an ensemble, and the first gives the embeddings.

    `decoding.rerank` needs the first one's `text_encoder`.
    """

    def __init__(
        self,
        checkpoints: Sequence[Checkpoint],
        hardware: Hardware,
        decoding: DecodingConfig | None = None,
        accelerate: bool = True,
        text_encoder: TextEncoder | None = None,
    ) -> None:
        self.hardware, self.cider, self.text_encoder = hardware, checkpoints[0].cider, text_encoder
        self.decoding = decoding or checkpoints[0].config.decoding
        if hardware.int8 and not accelerate:
            raise SimtlError("int8 swaps the model's layers: leave out accelerate=False")
        narrow = self.decoding.trained_tokens_only
        members = [
            c.on_trained_tokens() if narrow else (c.model, c.vocabulary) for c in checkpoints
        ]
        self.model, self.vocabulary = members[0][0], members[0][1].in_style(self.decoding.style)
        if not all(self.vocabulary.is_same(vocabulary) for _, vocabulary in members[1:]):
            raise SimtlError(
                "the models have different vocabularies, so they cannot decode together: "
                "give an ensemble models that share their decoder's tokens or training captions"
            )
        for model, _ in members:
            if isinstance(model.decoder, TransformersDecoder) and hardware.precision != "bf16":
                model.decoder.store_in(torch.float32)
        self.models = [model.to(hardware.device).eval() for model, _ in members]
        for model in self.models if accelerate else ():
            fast.accelerate(model, hardware.int8)
        cost = sum(_row_cost(model, self.vocabulary.size) for model in self.models)
        rows = int(ROWS_AT_ONCE[hardware.device.type] / cost)
        self.batch_size = max(1, rows // max(self.decoding.beams, self.decoding.samples, 4))

    def generate(self, clips: Sequence[Frames], style: str | None = None) -> list[list[Scored]]:
        """Each clip's captions and their scores, best first. A full GPU gets fewer at once."""
        captions: list[list[Scored]] = []
        while batch := clips[len(captions) :][: self.batch_size]:
            try:
                captions += self._generate(batch, self.vocabulary.in_style(style))
            except torch.OutOfMemoryError as error:
                if len(batch) == 1:
                    setting = "samples" if self.decoding.samples > self.decoding.beams else "beams"
                    raise SimtlError(
                        f"the GPU's memory is too small to caption one clip: "
                        f"lower decoding.{setting}, or choose the device cpu"
                    ) from error
                self.batch_size = len(batch) // 2
        return captions

    @torch.inference_mode()
    def _generate(self, clips: Sequence[Frames], vocabulary: Vocabulary) -> list[list[Scored]]:
        config = self.decoding
        beams: list[list[Scored]] = [[] for _ in clips]
        samples = beams
        with self.hardware.autocast():
            decoder, memory, audio_states = self._encode([clip.values for clip in clips])
            if config.candidates != "samples":
                beams = self._texts(beam_search(decoder, memory, vocabulary, config))
            if config.samples:
                samples = self._texts(sample(decoder, memory, vocabulary, config))
        if not (config.samples or config.rerank):
            return beams

        candidates, merits = [], []
        for searched, drawn in zip(beams, samples, strict=True):
            scored = distinct(searched if config.candidates == "beams" else searched + drawn)
            candidates.append(scored)
            if drawn:
                merits.append(consensus(scored, [text for text, _ in drawn], self.cider))
            else:
                merits.append(np.array([score for _, score in scored]))
        if config.rerank:
            pairs = zip(merits, self._similarities(audio_states, candidates), strict=True)
            merits = [blend(merit, similarity, config.rerank) for merit, similarity in pairs]
        return list(map(best_first, candidates, merits))

    def _similarities(self, audio_states: Tensor, candidates: list[list[Scored]]) -> list[Floats]:
        """The cosine of each clip with each of its candidates. One without words gets -1."""
        assert self.text_encoder is not None
        texts = [[normalise(text) for text, _ in scored] for scored in candidates]
        unique = sorted({text for group in texts for text in group} - {""})
        vectors = dict(zip(unique, self.embed_texts(unique, self.text_encoder), strict=True))
        return [
            np.array([float(vectors[text] @ audio) if text else -1.0 for text in group])
            for audio, group in zip(F.normalize(audio_states.float()).cpu(), texts, strict=True)
        ]

    def embed_texts(self, texts: Sequence[str], encoder: TextEncoder) -> Tensor:
        """Normalised captions -> (rows, width) of unit length, on the CPU."""
        size = self.batch_size
        batches = (encoder.encode(texts[at : at + size]) for at in range(0, len(texts), size))
        return torch.cat([self.embed([]), *(self.embed(batch, text=True) for batch in batches)])

    @torch.inference_mode()
    def _embed(self, features: Sequence[Tensor], text: bool) -> Tensor:
        x = self._stack(features, self.model)
        with self.hardware.autocast():
            return self.model.encode_text(x) if text else self.model.encode_audio(x)[1]

    def embed(self, features: Sequence[Tensor], text: bool = False) -> Tensor:
        """Clips' frames or captions' token states -> (rows, width) of unit length, on the CPU."""
        if not features:
            return torch.empty(0, self.model.config.bart.width)
        return F.normalize(self._embed(features, text).float()).cpu()

    def _encode(self, features: Sequence[Tensor]) -> tuple[Decoder, Tensor, Tensor]:
        """The decoder, what it reads, and the first model's audio states."""
        encoded = (model.encode_audio(self._stack(features, model)) for model in self.models)
        memories, states = zip(*encoded, strict=True)
        if len(memories) == 1:
            return self.model.decoder, memories[0], states[0]
        ensemble = Ensemble([m.decoder for m in self.models], [m.shape[1:] for m in memories])
        return ensemble, torch.cat([memory.flatten(1) for memory in memories], 1), states[0]

    def _stack(self, features: Sequence[Tensor], model: SimTLNet) -> Tensor:
        resampled = [resample_steps(frames, model.config.steps) for frames in features]
        return torch.stack(resampled).to(self.hardware.device, non_blocking=True)

    def _texts(self, hypotheses: list[list[Hypothesis]]) -> list[list[Scored]]:
        if not all(hypotheses):
            raise SimtlError("the model gives no caption any probability: its weights are damaged")
        return [[(self.vocabulary.decode(h.tokens), h.score) for h in clip] for clip in hypotheses]


def _row_cost(model: SimTLNet, tokens: int) -> float:
    """A row's memory, where bart-base's is 1: its keys and values, or else its logits."""
    width, layers = model.config.bart.width, model.config.bart.decoder_layers
    if language_model := getattr(model.decoder, "language_model", None):
        width = language_model.get_input_embeddings().weight.shape[1]
        layers = getattr(
            language_model.config.get_text_config(decoder=True), "num_hidden_layers", 6
        )
    return max(width / 768 * max(1, layers / 6), tokens / 50_265)
