# The same architecture, narrow, with a BART made from scratch: for CPUs and for small data.
out: checkpoints/small
encoder: convnext
text_encoder: sentence-transformers/all-MiniLM-L6-v2
bart: null
model:
  steps: 8
  encoder_layers: 1
  decoder_layers: 1
  bart: {width: 192, heads: 4, encoder_layers: 1, decoder_layers: 2, ffn_width: 768}
train:
  epochs: 24
  lr: 1e-3
  pretrained_lr: 5e-5 # if one is given with bart= or decoder=
  cycle_epochs: null # one decay, which ends with training
  validations_per_epoch: 1
  patience: 24
  keep_from: 0.6
  beta: 0.95 # on little data, the contrastive loss overfits
