# The paper's logic task. Its model and settings are not published: the model is our choice, the rest is the maths run's.
defaults:
  - recipe/paper
  - _self_

recipe: knights_knaves
data:
  train_files: ${data_dir}/kk_4to8.parquet
  val_files: ${data_dir}/kk_4to8_test+kk_9+kk_10+kk_11.parquet
actor_rollout_ref:
  model:
    path: Qwen/Qwen3-4B
  rollout:
    val_kwargs:
      n: 1
