# @package _global_
# Beyond the paper: the ideas that won in cross-validation (docs/results.md).
train:
  feature_dropout: 0.5
  weight_decay: 1.0
decoding:
  beams: 8
  samples: 32
