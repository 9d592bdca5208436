# The paper's maths run for Qwen3-1.7B.
defaults:
  - recipe/paper
  - _self_

recipe: qwen3_1_7b
data:
  train_files: ${data_dir}/deepmath_filtered_level5_7.parquet
actor_rollout_ref:
  model:
    path: Qwen/Qwen3-1.7B
