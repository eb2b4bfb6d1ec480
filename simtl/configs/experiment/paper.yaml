# The paper's model and recipe, which are the defaults, on a manifest of your own.
out: checkpoints/paper
