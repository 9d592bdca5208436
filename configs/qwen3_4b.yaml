# The paper's maths run for Qwen3-4B.
defaults:
  - recipe/paper
  - _self_

recipe: qwen3_4b
data:
  train_files: ${data_dir}/deepmath_filtered_level6_8.parquet
actor_rollout_ref:
  model:
    path: Qwen/Qwen3-4B
