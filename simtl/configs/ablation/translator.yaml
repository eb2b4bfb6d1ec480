# TRANSLATOR on the audio branch alone.
row: 5
model: {translator: true, text_branch: false}
