# Every setting and its default is in simtl/training/settings.py; `simtl train --show` lists them.
defaults:
  - settings
  - _self_
  - experiment: null
  - ablation: null
  - recipe: null
