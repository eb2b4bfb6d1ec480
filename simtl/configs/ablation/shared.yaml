# @package _global_
# Row 6: the twin with shared weights, summed gradients and one optimiser step.
train: {momentum: false}
