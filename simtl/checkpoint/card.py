"""The model card."""

import json

from simtl.checkpoint.config import Config


def model_card(config: Config) -> str:
    facts = {
        "audio encoder": [record.name for record in config.audio_encoders],
        "text encoder": config.text_encoder and config.text_encoder.name,
        "language model": config.vocabulary["bart"] or "a BART trained from scratch",
        "trained on": config.training_data,
        "seed": config.seed,
        "scores": config.scores,
    }
    # As JSON in a code block, no file name can turn into markup.
    return f"""\
---
library_name: simtl
tags: [audio-captioning]
---

# SimTLNet audio captioner

```python
import simtl

simtl.load("path/to/this/folder").caption("recording.wav").text
```

```json
{json.dumps(facts, indent=2)}
```

Validation scores chose this checkpoint, so they are optimistic. The model knows only the sounds
and words of its training data, and describes anything else just as fluently. The terms of that
data and of the pretrained models apply.
"""
