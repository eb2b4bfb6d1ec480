# @package _global_
# Rows 1-3, with encoder=cnn14, convnext or htsat: BART straight on the audio features.
model: {translator: false, text_branch: false}
