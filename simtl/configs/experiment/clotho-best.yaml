# Clotho with what the best published systems use, for a GPU (docs/stronger.md).
# It has never been run at size, so none of these values is tuned.
defaults:
  - clotho

out: checkpoints/clotho-best
encoder: [convnext, efficientat-mn10]
data:
  extra: [audiocaps]
  weights: [1, 0.4] # about as many captions of each in an epoch
train:
  mixup: 0.4
  feature_masks: 0.1
  label_smoothing: 0.2
decoding:
  style: clotho
  beams: 8
  rerank: 0.5
