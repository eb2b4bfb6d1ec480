# @package _global_
# Beyond the paper: of the ideas tried, only consensus held up in cross-validation (docs/results.md).
decoding:
  beams: 8
  samples: 32
