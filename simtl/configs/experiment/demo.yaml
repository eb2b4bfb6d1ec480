# What scripts/demo trains, on scenes of synthesised sounds.
defaults:
  - small

out: checkpoints/demo
encoder: whisper-tiny
data:
  views: 0
train:
  epochs: 50
