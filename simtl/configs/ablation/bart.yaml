# @package _global_
# Row 3: BART straight on the audio features. The baseline.
model: {translator: false, text_branch: false}
