# @package _global_
# Row 2: row 3 on ConvNeXt.
encoder: convnext
encoder_weights: null
model: {translator: false, text_branch: false}
