# @package _global_
# Baseline: plain GRPO. The teacher never runs.
defaults:
  - default
  - _self_

gift:
  ablation:
    schedule: none
