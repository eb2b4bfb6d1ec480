# @package _global_
# Row 1: row 3 on Cnn14.
encoder: cnn14
encoder_weights: null
model: {translator: false, text_branch: false}
