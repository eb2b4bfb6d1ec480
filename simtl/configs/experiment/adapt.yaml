# @package _global_
# Adapting a small trained model to new clips. `init=builtin` takes it unless another is named.
out: checkpoints/adapted
bart: null
data:
  views: 0
train:
  epochs: 20
  batch_size: 8 # a hundred clips would otherwise give only four steps an epoch
  lr: 1e-3
  cycle_epochs: null
  validations_per_epoch: 1
  patience: 20
  keep_from: 0.5
  beta: 0.95
