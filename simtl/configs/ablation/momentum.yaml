# @package _global_
# Row 7: the twin with momentum, which is the whole method.
train: {momentum: true}
