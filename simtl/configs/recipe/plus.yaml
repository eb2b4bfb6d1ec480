# Beyond the paper: what held up on all of AudioCaps (docs/results.md).
model:
  pooling: mean
train:
  min_tokens_quantile: 0.4 # the likeliest captions are much shorter than people's
decoding:
  beams: 16
  samples: 160
  candidates: both
  complete_endings: true
