# @package _global_
# Row 5: TRANSLATOR on the audio branch alone.
model: {text_branch: false}
