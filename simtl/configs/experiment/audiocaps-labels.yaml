# All of AudioCaps, with AudioSet's true labels in place of audio: an oracle, for CPUs.
defaults:
  - small

out: checkpoints/audiocaps-labels
encoder: audioset-labels
data:
  dataset: audiocaps
  drop_leaks: true
  partial: true
model:
  steps: 2 # labels have no order in time
train:
  epochs: 4
  batch_size: 128
  warmup_epochs: 0.2
  keep_from: 1 # the last model: validation swings by 0.1 with the wording of a few common captions
  beta: 0.5 # the paper's
