# The twin with momentum, which is the whole method.
row: 7
model: {translator: true, text_branch: true}
train: {momentum: true}
