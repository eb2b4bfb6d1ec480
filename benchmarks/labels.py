"""The paper's rows 3 to 7 and `recipe=plus` on all of AudioCaps, from AudioSet's true labels.

    python benchmarks/labels.py parts|test [--out DIR] [OVERRIDE ...]

`parts` adds the recipe's parts one by one, on the validation split. `test` scores every row on the
test split. Runs are kept in `--out`, and a finished one is not trained again.
"""

import argparse
from pathlib import Path

import simtl
from simtl.decoding import DecodingConfig, ends_abruptly
from simtl.evaluation.retrieval import embed_clips
from simtl.evaluation.testing import score_clips
from simtl.metrics import compare
from simtl.training import read_settings, train

ROWS = ("bart", "contrastive", "translator", "shared", "momentum")
RUNS = {row: [f"ablation={row}"] for row in ROWS} | {"plus": ["recipe=plus"]}
RUNS |= {f"{row}-seed1": [f"ablation={row}", "seed=1"] for row in ("bart", "momentum")}
METRICS = ["bleu_4", "meteor", "rouge_l", "cider_d"]


def trained(name, split):
    overrides = ["experiment=audiocaps-labels", f"out={options.out / name}", "score_test=false"]
    result = train(read_settings([*overrides, *RUNS[name], *extra]))
    return result.captioner, [clip for clip in result.held_out if clip.split == split]


def show(name, captioner, clips, baseline=None):
    """Prints the scores, and CIDEr-D's paired gain over the baseline's."""
    report = score_clips(captioner, clips, METRICS)
    scores, words = report.scores, " ".join(report.captions).split()
    line = [f"{name:18}", *(f"{metric} {scores.corpus[metric]:.3f}" for metric in METRICS)]
    line.append("({:.3f} to {:.3f})".format(*scores.intervals()["cider_d"]))
    line.append(f"{len(words) / len(clips):.1f} words of {len(set(words))}")
    line.append(f"{sum(map(ends_abruptly, report.captions))} broken")
    print(*line, compare(baseline, scores)["cider_d"] if baseline else "", sep="  ", flush=True)
    if captioner.config.text_encoder and name in RUNS:
        print(" " * 19, {k: round(v, 3) for k, v in embed_clips(captioner, clips).recall().items()})
    report.save_predictions(options.out / f"{name}-{clips[0].split}.csv")
    return scores


def parts():
    before = show("momentum", *trained("momentum", "val"))
    plus, clips = trained("plus", "val")
    whole = plus.generator.decoding
    for name, decoding in {
        "+ pooled states": DecodingConfig(),
        "+ minimum length": DecodingConfig(min_tokens=whole.min_tokens, complete_endings=True),
        "+ consensus": whole,
    }.items():
        before = show(name, simtl.Captioner(plus.checkpoint, plus.encoder, decoding), clips, before)


def test():
    """Gains are over row 3 with the same seed, and for the recipe over row 7."""
    scores = {}
    for name in RUNS:
        baseline = {"plus": "momentum", "momentum-seed1": "bart-seed1"}.get(name, "bart")
        scores[name] = show(name, *trained(name, "test"), scores.get(baseline))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["parts", "test"])
    parser.add_argument("--out", type=Path, default=Path("checkpoints/labels"))
    options, extra = parser.parse_known_args()
    {"parts": parts, "test": test}[options.job]()
