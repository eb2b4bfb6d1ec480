# The paper's run on Clotho v2.1.
out: checkpoints/clotho
data:
  dataset: clotho
  drop_leaks: true
  drop_unreadable: true
  partial: true
