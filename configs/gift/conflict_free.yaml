# @package _global_
# Ablation: a conflicting token is never taught, even if the quota has room.
defaults:
  - default
  - _self_

gift:
  ablation:
    drop_conflicts: true
