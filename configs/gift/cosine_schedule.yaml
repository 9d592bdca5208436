# @package _global_
# Ablation: coverage falls along half a cosine.
defaults:
  - default
  - _self_

gift:
  ablation:
    schedule: cosine
