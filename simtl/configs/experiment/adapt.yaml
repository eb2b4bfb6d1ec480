# Adapting a small trained model to new clips. `init` takes it unless another is named.
out: checkpoints/adapted
bart: null
data:
  views: 0
train:
  epochs: 20
  batch_size: 8 # a hundred clips would otherwise give only four steps an epoch
  lr: 1e-3
  pretrained_lr: 5e-5 # if the model has a pretrained decoder
  cycle_epochs: null
  validations_per_epoch: 1
  patience: 20
  keep_from: 0.5
  beta: 0.95
