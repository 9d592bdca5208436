# @package _global_
# Ablation: no selection. Every eligible token is taught at every step.
defaults:
  - default
  - _self_

gift:
  ablation:
    schedule: constant
