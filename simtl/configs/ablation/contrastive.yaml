# @package _global_
# Row 4: the text branch, with the contrastive loss on mean-pooled features.
model: {translator: false}
