# @package _global_
# What every recipe shares: verl's config, GRPO, and one folder for all that a run writes.
defaults:
  - /ppo_trainer
  - _self_

algorithm:
  adv_estimator: grpo
critic:
  enable: false
data:
  seed: 42
actor_rollout_ref:
  actor:
    strategy: fsdp2
    use_dynamic_bsz: true
trainer:
  project_name: gift_verl
  experiment_name: ${recipe}
  default_local_dir: runs/${trainer.experiment_name}
  logger: [console, file]
hydra:
  run:
    dir: .
  output_subdir: null
  job_logging:
    root:
      handlers: [console]
    handlers:
      console:
        level: WARNING
      file:
        delay: true
