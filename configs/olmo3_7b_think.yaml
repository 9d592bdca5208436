# The paper's maths run for OLMo 3.
defaults:
  - recipe/paper
  - _self_

recipe: olmo3_7b_think
data:
  train_files: ${data_dir}/deepmath_filtered_level7_10.parquet
actor_rollout_ref:
  model:
    path: allenai/Olmo-3-7B-Think
