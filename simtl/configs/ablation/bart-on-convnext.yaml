# Row 3 on ConvNeXt.
row: 2
encoder: convnext
encoder_weights: null
encoder_layer: null
model: {translator: false, text_branch: false}
