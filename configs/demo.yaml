# SmolLM2 learns to count a list, on the CPU, through hold, anneal and exit.
defaults:
  - recipe/base
  - gift: default
  - runtime: cpu
  - _self_

recipe: demo
gift:
  hold_steps: 6
  exit_step: 18
  teacher:
    prompt_key: teacher_prompt  # the worked example needs its solution too
data:
  train_files: ${trainer.default_local_dir}/data/train.parquet
  val_files: ${trainer.default_local_dir}/data/held_out.parquet
  train_batch_size: 8
  max_prompt_length: 96
  max_response_length: 16
reward:
  custom_reward_function:
    path: pkg://gift_verl.tasks.counting
actor_rollout_ref:
  model:
    path: HuggingFaceTB/SmolLM2-135M-Instruct
    enable_gradient_checkpointing: false
  rollout:
    n: 4
    seed: ${data.seed}
    val_kwargs:
      do_sample: true
      temperature: 1.0
  actor:
    ppo_mini_batch_size: ${data.train_batch_size}
    ppo_max_token_len_per_gpu: 1536
    optim:
      lr: 2e-5
      lr_scheduler_type: cosine  # so that the last noisy updates do not undo the rest
      min_lr_ratio: 0.1
trainer:
  nnodes: 1
  n_gpus_per_node: 1
  default_local_dir: runs/${trainer.experiment_name}-${now:%Y%m%d-%H%M%S}
  total_training_steps: 20
  total_epochs: 1
  test_freq: 10
  save_freq: 20
