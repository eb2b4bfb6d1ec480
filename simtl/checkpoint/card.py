"""The model card: a README.md in the form that the Hugging Face hub reads."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from simtl.checkpoint.config import Config
from simtl.encoders.hub import HUB_ID
from simtl.metrics import METRICS

SPLITS = {"test": "Test", "val": "Validation"}
LICENCE_FILE = "LICENSE"  # the hub links to a licence of its own only under this name
LICENCE = """\
This model has no licence of its own. The terms of its training data, and of the pretrained models
that README.md names, apply to it. Clotho and AudioCaps allow research use only.
"""


def model_card(config: Config, parameters: Mapping[str, int] | None = None) -> str:
    """`parameters` counts the `learned` and the `frozen` ones."""
    import yaml

    language_model = _language_model(config)
    parts = [
        *(
            (f"Audio encoder, {'fine-tuned' if one.learned else 'frozen'}", _source(one.name))
            for one in config.audio_encoders
        ),
        (
            "Text encoder, frozen",
            _source(config.text_encoder.name) if config.text_encoder else "none",
        ),
        ("Decoder", _source(language_model) if language_model else "BART, trained from scratch"),
        *((f"{kind.capitalize()} parameters", f"{n:,}") for kind, n in (parameters or {}).items()),
        ("Seed", str(config.seed)),
    ]
    data = [
        (
            _code(source["source"]),
            *(f"{source['clips'].get(split, 0):,}" for split in ("train", "val")),
        )
        for source in config.training_data
    ]
    weights = (
        "\nIts audio encoder has custom weights, which are not in this folder. Give them with\n"
        "`--encoder-weights`.\n"
    ) * any(record.weights for record in config.audio_encoders)
    return f"""\
---
{yaml.safe_dump(_metadata(config), sort_keys=False)}---

# SimTLNet audio captioner

This model describes a sound recording in one sentence. It was trained with simtl.

## Use

`MODEL` is this folder, or its id on the hub.

```
simtl caption --model MODEL recording.wav
```

```python
import simtl

print(simtl.load("MODEL").caption("recording.wav").text)
```
{weights}
## Model

{_table(("Part", ""), parts)}

## Training data

{_table(("Source", "Training clips", "Validation clips"), data)}

## Scores

{_scores(config)}

## Limits and licence

The model knows only the sounds and words of its training data, and describes anything else just as
fluently. The terms of that data and of the pretrained models above apply to it, so its licence is
given as `other`. Clotho and AudioCaps allow research use only.
"""


def _metadata(config: Config) -> dict[str, Any]:
    metadata: dict[str, Any] = {
        "license": "other",
        "license_name": "terms-of-its-data-and-models",
        "license_link": LICENCE_FILE,
        "library_name": "simtl",
        "pipeline_tag": "audio-text-to-text",
        "tags": ["audio-captioning"],
    }
    if (base := _language_model(config)) and _on_hub(base):
        metadata["base_model"] = base
    if (scores := config.scores.get("test")) and config.training_data:
        name = " + ".join(source["source"] for source in config.training_data)
        result = {
            "task": {"type": "audio-captioning", "name": "Audio captioning"},
            "dataset": {"type": re.sub(r"[^\w.-]+", "-", name), "name": name, "split": "test"},
            "metrics": [
                {"type": metric, "name": METRICS[metric].title, "value": round(value, 4)}
                for metric, value in scores.items()
                if metric in METRICS
            ],
        }
        metadata["model-index"] = [{"name": "SimTLNet", "results": [result]}]
    return metadata


def _scores(config: Config) -> str:
    columns = {
        title: config.scores[split] for split, title in SPLITS.items() if split in config.scores
    }
    if not columns:
        return "This model has not been scored. `simtl test --model MODEL MANIFEST` does that."
    rows = [
        (metric.title, *(_figure(scores.get(name)) for scores in columns.values()))
        for name, metric in METRICS.items()
        if any(name in scores for scores in columns.values())
    ]
    return (
        f"{_table(('Metric', *columns), rows)}\n\nThese are on the held-out splits of the training"
        " data. Validation scores chose this checkpoint,\nso they are optimistic."
    )


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.3f}"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _language_model(config: Config) -> str | None:
    name: str | None = config.decoder["name"] if config.decoder else config.vocabulary["bart"]
    return name


def _on_hub(name: str) -> bool:
    return bool(HUB_ID.fullmatch(name)) and not Path(name).exists()


def _source(name: str) -> str:
    """A shared card should not give away its owner's folders."""
    return _code(name if _on_hub(name) else Path(name).name)


def _code(text: str) -> str:
    """In a code span, a file's name cannot turn into markup."""
    return f"`{re.sub(r'[`|]', ' ', ' '.join(text.split()))}`"
