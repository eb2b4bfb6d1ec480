encoder: whisper-tiny
text_encoder: sentence-transformers/all-MiniLM-L6-v2
bart: null
device: cpu
precision: fp32
logger: csv
data: {views: 0}
model:
  steps: 4
  encoder_layers: 1
  decoder_layers: 1
  kernel: 3
  dropout: 0.0
  bart: {width: 8, heads: 2, encoder_layers: 1, decoder_layers: 1, ffn_width: 16}
train:
  epochs: 40
  batch_size: 6
  lr: 0.02
  cycle_epochs: 80.0
  validations_per_epoch: 1
  patience: 40.0
  keep: 2
decoding: {max_tokens: 8}
