# @package _global_
# Baseline: RLSD. The teacher scales each token's advantage, and is a copy of the actor that is renewed every 10 updates.
defaults:
  - default
  - _self_

gift:
  algorithm: rlsd
  teacher:
    kind: ema
    ema_decay: 0.0
    ema_every: 10
