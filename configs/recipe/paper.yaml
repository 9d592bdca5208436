# @package _global_
# The paper's 96-step experiment. Each recipe adds its model and data.
defaults:
  - base
  - /gift: default
  - _self_
  - /runtime: gpu

data_dir: data
eval:
  max_response_length: 38912  # used by `gift-verl eval`; validation during training keeps data.max_response_length

data:
  val_files: ${data_dir}/amc23+aime24+aime25.parquet
  train_batch_size: 256
  train_max_samples: 60000
  shuffle: false  # as the authors' launcher has it
  max_prompt_length: 2048
  max_response_length: 16384
  filter_overlong_prompts: true
  apply_chat_template_kwargs:
    enable_thinking: true
algorithm:
  norm_adv_by_std_in_grpo: true
  rollout_correction:
    rollout_is: token
    rollout_is_threshold: 2.0
reward:
  custom_reward_function:
    path: pkg://gift_verl.tasks.last_box_anywhere  # the paper's rule, which also takes a box inside the thinking
actor_rollout_ref:
  actor:
    ppo_mini_batch_size: 64
    ppo_max_token_len_per_gpu: 24576
    optim:
      lr: 1e-6
      lr_warmup_steps: 12
      weight_decay: 0.01
      clip_grad: 1.0
  rollout:
    n: 8
    temperature: 1.0
    top_p: 0.95
    top_k: 20
    gpu_memory_utilization: 0.5
    val_kwargs:
      do_sample: true
      n: 12
      temperature: 0.6
      top_p: 0.95
      top_k: 20
trainer:
  nnodes: 4
  n_gpus_per_node: 8
  total_training_steps: 96
  total_epochs: 2
  test_freq: 10
  save_freq: 10
  val_before_train: false
