# NOT the paper's experiment: its schedule on one GPU, with a smaller model, batch and responses, and no thinking.
defaults:
  - recipe/paper
  - _self_

recipe: single_gpu
eval:
  max_response_length: 4096
data:
  train_files: ${data_dir}/deepmath_filtered_level5_7.parquet
  train_batch_size: 32
  max_prompt_length: 1024
  max_response_length: 2048
  apply_chat_template_kwargs:
    enable_thinking: false
reward:
  custom_reward_function:
    path: pkg://gift_verl.tasks.rewards
actor_rollout_ref:
  model:
    path: Qwen/Qwen3-0.6B
  actor:
    ppo_mini_batch_size: 8
    ppo_max_token_len_per_gpu: 8192
trainer:
  nnodes: 1
  n_gpus_per_node: 1
