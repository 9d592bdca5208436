# @package _global_
# Ablation: distillation alone, on all tokens, before gift.exit_step, and GRPO alone from there.
defaults:
  - default
  - _self_

gift:
  ablation:
    schedule: step
    rl_while_teaching: false
