# The twin with shared weights, summed gradients and one optimiser step.
row: 6
model: {translator: true, text_branch: true}
train: {momentum: false}
