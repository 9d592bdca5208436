# @package _global_
# Baseline: SDPO as first published. It needs no reference solutions.
defaults:
  - default
  - _self_

gift:
  algorithm: sdpo
  divergence: jsd
  teacher:
    kind: ema
    ema_every: step
    show: [sibling, feedback]
