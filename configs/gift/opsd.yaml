# @package _global_
# Baseline: distillation alone, on all tokens, with each term of the KL capped.
defaults:
  - default
  - _self_

gift:
  algorithm: opsd
  ablation:
    schedule: constant
    rl_while_teaching: false
    kl_term_cap: 0.05
