"""How a caption is found."""

from dataclasses import dataclass

from simtl.settings import Checked, InvalidSetting, setting


@dataclass
class DecodingConfig(Checked):
    beams: int = setting(4, "Beams in the search; 1 is greedy search.", 1, 64)
    min_tokens: int = setting(1, "The fewest tokens in a caption.", 1, 500)
    max_tokens: int = setting(50, "The most tokens in a caption.", 1, 500)
    no_repeat_ngram: int = setting(3, "No run of this many tokens repeats; 0 allows any.", 0, 100)
    length_penalty: float = setting(
        1.0, "A caption's log-probability is divided by its length to this power.", -10, 10
    )
    early_stopping: bool = setting(True, "End a search as soon as `beams` captions have ended.")
    complete_endings: bool = setting(
        False, "Never end on a word such as 'a', 'and' or 'with' before `max_tokens`."
    )
    samples: int = setting(
        0, "Draw this many samples, and choose the caption that agrees most with them.", 0, 256
    )
    candidates: str = setting(
        "beams",
        "What the samples choose among. `samples` with one sample is plain sampling.",
        choices=("beams", "samples", "both"),
    )
    temperature: float = setting(1.0, "Samples' logits are divided by this.", 0.01, 100)
    top_k: int = setting(20, "Samples come from this many of the likeliest tokens.", 1, 100_000)
    seed: int = setting(0, "Seeds the samples.", 0, 2**31)
    style: str | None = setting(None, "The style to write in. By default, the main set's.")
    rerank: float = setting(
        0.0, "The weight of audio-text similarity in the choice among candidates.", 0, 1
    )
    trained_tokens_only: bool = setting(
        False, "Choose only among the training captions' tokens, which is faster with BART."
    )

    def check(self) -> None:
        super().check()
        if self.min_tokens > self.max_tokens:
            raise InvalidSetting(
                f"min_tokens={self.min_tokens} is above max_tokens={self.max_tokens}: lower it"
            )
        if self.candidates != "beams" and not self.samples:
            raise InvalidSetting(f"candidates={self.candidates} needs samples: set samples too")
        if self.rerank and {"beams": self.beams, "samples": self.samples}.get(self.candidates) == 1:
            raise InvalidSetting(
                f"rerank={self.rerank} has only one candidate to rank: raise {self.candidates}"
            )
