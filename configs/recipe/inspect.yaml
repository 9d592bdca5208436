# @package _global_
# What `gift-verl inspect` starts from when it is given no recipe.
defaults:
  - base
  - /gift: default
  - _self_

recipe: inspect
data:
  max_prompt_length: 2048
actor_rollout_ref:
  rollout:
    name: transformers
