"""The model as training finds it: new, on a pretrained decoder, or from another run."""

import json
import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from simtl.checkpoint import Checkpoint, Config, EncoderRecord
from simtl.checkpoint.folder import TABLE, assemble, build_model
from simtl.checkpoint.pretrained import bart_shape, load_bart, load_decoder, prompt_tokens
from simtl.encoders import AudioEncoder, TextEncoder
from simtl.errors import SimtlError, some_of
from simtl.fast import accelerate
from simtl.fast.graphs import Compiled
from simtl.hardware import Hardware
from simtl.metrics.corpus_cider import CorpusCider
from simtl.model import Bart, Decoder, SimTLNet, TransformersDecoder, Vocabulary
from simtl.model.decoder import checkpoint_gradients
from simtl.model.lora import add_lora
from simtl.progress import note
from simtl.training.batches import Batches
from simtl.training.corpus import Corpus
from simtl.training.objective import Objective, Step
from simtl.training.resolving import BART_HAS_NO_PROMPT, absolute_source
from simtl.training.self_critical import SelfCritical
from simtl.training.settings import Settings


def unfreeze(encoder: AudioEncoder, settings: Settings) -> AudioEncoder:
    """All of its weights or, with `lora.encoder_rank`, adapters on them."""
    if not (rank := settings.lora.encoder_rank):
        return encoder.requires_grad_(True)
    from peft import LoraConfig, inject_adapter_in_model

    torch.manual_seed(settings.seed)
    for part in (part for part in encoder.parts if part.lora_targets):
        config = LoraConfig(
            r=rank, lora_alpha=settings.lora.alpha, target_modules=part.lora_targets
        )
        inject_adapter_in_model(config, part)
        for name, parameter in part.named_parameters():  # those that its class left learnable
            if name.replace(".base_layer", "") in part.unfrozen:
                parameter.requires_grad_(True)
    return encoder


def starting_point(
    settings: Settings,
    corpus: Corpus,
    audio: list[EncoderRecord],
    text: TextEncoder | None,
    parent: Checkpoint | None,
    dtype: torch.dtype,
) -> Checkpoint:
    """`dtype` is the one that the run computes in."""
    torch.manual_seed(settings.seed)
    captions = [caption for clip in corpus.train for caption in clip.captions]
    learned = parent.encoder_weights if parent else {}
    text_record = None
    if text:
        text_record = EncoderRecord(absolute_source(text.name), None, text.width, text.fingerprint)
    config = Config(
        settings.model,
        [replace(record, learned=settings.encoder_learns or bool(learned)) for record in audio],
        text_record,
        {"bart": None, "trained": None},
        settings.decoding,
        settings.seed,
        corpus.sources,
    )
    if parent:
        vocabulary = parent.vocabulary.extended(captions)
        model = _inherit(config, parent, vocabulary)
    else:
        decoder, vocabulary = _new_decoder(config, settings, captions, dtype)
        model = build_model(config, decoder)
    if corpus.styles:
        old, vocabulary = vocabulary, vocabulary.with_styles(corpus.styles)
        _add_tokens(config, model.decoder, old, vocabulary.size)
    _set_prompt(config, model.decoder, vocabulary, settings.prompt)
    if config.vocabulary["bart"]:  # only a pretrained vocabulary has tokens that go unused
        used = (token for caption in set(captions) for token in vocabulary.encode(caption))
        before = config.vocabulary["trained"] or vocabulary.prompt
        config.vocabulary["trained"] = sorted({*before, *used, *vocabulary.styles.values()})
    config.vocabulary |= {
        "size": vocabulary.size,
        "prompt": vocabulary.prompt,
        "end": vocabulary.end,
    }
    cider = CorpusCider.of([clip.captions for clip in corpus.train])
    return Checkpoint(config, model, vocabulary, corpus.seen, cider, learned)


def _add_tokens(config: Config, decoder: Any, old: Vocabulary, size: int) -> None:
    """Each new token starts midway between two old ones: as loud, but unlike the other new ones.

    So it also serves in a table that LoRA freezes.
    """
    if size == (known := old.size):
        return
    order = torch.randperm(known, generator=torch.Generator().manual_seed(config.seed))
    pairs = order[torch.arange(2 * (size - known)) % known].view(-1, 2)
    if len(old.prompt) > 1:  # one of the two is the token whose place they take
        pairs[:, 0] = old.prompt[-1]
        if not old.styles:  # and the main style starts as the model writes now
            pairs[0] = old.prompt[-1]

    def grown(table: Tensor) -> Tensor:  # it may have spare rows, which were never trained
        return torch.cat([table[:known], table[pairs].mean(1), table[size:]])

    if config.decoder is None:
        decoder.lm_head.weight = nn.Parameter(grown(decoder.lm_head.weight.data))
        decoder.lm_head.out_features = size
        return
    model = decoder.language_model
    inputs, outputs = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    tied, tables = inputs is outputs, (inputs.data, outputs.data)
    if size > len(inputs):
        model.resize_token_embeddings(size, mean_resizing=False)
    if not tied:
        model.get_output_embeddings().weight = nn.Parameter(grown(tables[1]))
    model.get_input_embeddings().weight.data = grown(tables[0])
    decoder.vocabulary = size
    config.decoder = config.decoder | {"config": json.loads(model.config.to_json_string())}


def with_lora(checkpoint: Checkpoint, settings: Settings, dtype: torch.dtype) -> Checkpoint:
    """A frozen language model is kept in `dtype`, and one that learns in fp32."""
    if isinstance(decoder := checkpoint.model.decoder, TransformersDecoder):
        decoder.store_in(dtype if settings.lora.rank else torch.float32)
    if (lora := settings.lora).rank:
        torch.manual_seed(settings.seed)  # the same adapters, however the run came here
        try:
            add_lora(checkpoint.model, lora.rank, lora.alpha, lora.modules)
        except ValueError as error:
            cause = str(error).partition(". ")[0]
            raise SimtlError(f"{cause}: give lora.modules the decoder's linear layers") from error
        if checkpoint.vocabulary.whole_words:  # words that `init` has added are yet to be learned
            checkpoint.model.get_parameter(TABLE).requires_grad_(True)
    return checkpoint


def _set_prompt(
    config: Config, decoder: Decoder, vocabulary: Vocabulary, prompt: str | None
) -> None:
    """In place of any that `init` had."""
    if not (config.decoder and isinstance(decoder, TransformersDecoder)):
        if prompt:
            raise SimtlError(BART_HAS_NO_PROMPT)
        return
    config.decoder = {key: v for key, v in config.decoder.items() if not key.startswith("prompt")}
    if prompt:
        others = config.model.steps + len(vocabulary.prompt) + config.decoding.max_tokens
        tokens = prompt_tokens(prompt, vocabulary, decoder.language_model.config, others)
        config.decoder |= {"prompt": prompt, "prompt_tokens": tokens}
    decoder.set_prompt(config.decoder.get("prompt_tokens", []))


def _new_decoder(
    config: Config, settings: Settings, captions: list[str], dtype: torch.dtype
) -> tuple[Decoder, Vocabulary]:
    """Also records in `config` what the decoder is."""
    source, model = settings.decoder or settings.bart, config.model
    if source is None:
        vocabulary = Vocabulary.of_words(captions)
        bart = Bart(model.bart, vocabulary.size, model.dropout)
        bart.start_from_scratch()
        return bart, vocabulary
    if shape := bart_shape(source):
        config.vocabulary["bart"] = source
        return load_bart(source, shape, model.dropout)
    dtype = dtype if settings.lora.rank else torch.float32
    decoder, vocabulary, its_config = load_decoder(source, model.bart.width, dtype)
    config.decoder = {"name": source, "config": its_config}
    return decoder, vocabulary


def _inherit(config: Config, parent: Checkpoint, vocabulary: Vocabulary) -> SimTLNet:
    config.vocabulary, config.decoder = dict(parent.config.vocabulary), parent.config.decoder
    config.training_data = parent.config.training_data + config.training_data
    weights = parent.weights()
    if added := vocabulary.size - parent.vocabulary.size:
        table = weights[TABLE]
        weights[TABLE] = torch.cat(
            [table, table.mean(0) + 0.02 * torch.randn(added, table.shape[1])]
        )
    return assemble(config, weights)


def make_step(
    checkpoint: Checkpoint,
    encoder: AudioEncoder | None,
    objective: type[Objective],
    batches: Batches,
    hardware: Hardware,
    self_critical: bool,
) -> Step:
    """All that learns, on its device. `encoder` is one that is to learn."""
    settings, plan = batches.settings, batches.settings.train
    model = with_lora(checkpoint, settings, hardware.dtype).model
    parameters = list(model.parameters())
    if encoder is not None:
        checkpoint.learning_encoder = unfreeze(encoder, settings)
        parameters += encoder.parameters()
        if not any(parameter.requires_grad for parameter in encoder.parameters()):
            raise SimtlError(f"the encoder '{encoder.name}' has no weights that can learn")
    learning = sum(p.numel() for p in parameters if p.requires_grad)
    note(f"parameters: {learning:,} to train, of {sum(p.numel() for p in parameters):,}")
    network: nn.Module = model.to(hardware.device).train()
    if plan.momentum:
        model.add_twin()
    if plan.accelerate:
        accelerate(model)
    if plan.gradient_checkpointing:
        checkpoint_gradients(model.decoder)
    if plan.compile and not self_critical:
        first = next(batches.load(0, 1, hardware.device))
        longest = max(len(batches.tokens(row)) for row in range(len(batches.rows)))
        rows = math.ceil(len(first.related) / plan.processes)
        length = len(batches.vocabulary.prompt) - 1 + longest
        network = Compiled(model, hardware, (first.audio, first.tokens, first.text), rows, length)

    names = set(model.state_dict())
    torch.manual_seed(settings.seed)  # for the objective's own parameters
    losses = objective(network, plan, hardware)
    if added := sorted(set(model.state_dict()) - names):
        raise SimtlError(
            f"{objective.__name__} adds {some_of(added, 3)} to the model, which could then not be "
            "opened: keep them on the objective itself, or add them in SimTLNet.__init__"
        )
    step = SelfCritical(model, losses, batches) if self_critical else Step(model, losses)
    step.encoder = encoder
    return step.to(hardware.device)
