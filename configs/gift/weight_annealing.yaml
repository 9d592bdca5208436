# @package _global_
# Ablation: all tokens, with the coefficient following the schedule.
defaults:
  - default
  - _self_

gift:
  ablation:
    anneal: weight
