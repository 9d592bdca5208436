# The paper's maths run for Qwen3-8B.
defaults:
  - recipe/paper
  - _self_

recipe: qwen3_8b
data:
  train_files: ${data_dir}/deepmath_filtered_level7_10.parquet
actor_rollout_ref:
  model:
    path: Qwen/Qwen3-8B
