# @package _global_
# Ablation: each response has a quota of its own.
defaults:
  - default
  - _self_

gift:
  ablation:
    quota: rollout
