# BART straight on the audio features. The baseline.
row: 3
model: {translator: false, text_branch: false}
