# Row 3 on Cnn14.
row: 1
encoder: cnn14
encoder_weights: null
encoder_layer: null
model: {translator: false, text_branch: false}
