# The paper's run on AudioCaps.
out: checkpoints/audiocaps
data:
  dataset: audiocaps
  drop_leaks: true
  drop_unreadable: true
  partial: true
