# The text branch, with the contrastive loss on mean-pooled features.
row: 4
model: {translator: false, text_branch: true}
