# @package _global_
# verl on CPU processes. Stock main_ppo also needs VERL_PLATFORM=cpu; gift-verl sets it.
trainer:
  device: cpu
  nnodes: 1
  n_gpus_per_node: 1  # ranks
ray_kwargs:
  ray_init:
    # Logical slots, enough for 8 ranks. verl reserves one GPU and three CPUs for each.
    num_gpus: 8
    num_cpus: 32
    include_dashboard: false
    object_store_memory: 500000000
    runtime_env:
      env_vars:
        THP_MEM_ALLOC_ENABLE: "1"  # huge pages for large tensors, which are otherwise slow to allocate
    _system_config:
      prestart_worker_first_driver: false
      enable_worker_prestart: false
transfer_queue:
  backend:
    SimpleStorage:
      num_data_storage_units: 1
data:
  dataloader_num_workers: 0
reward:
  num_workers: 1
actor_rollout_ref:
  model:
    override_config:
      attn_implementation: packed_rows
    lora:
      merge: true
  rollout:
    name: transformers
    dtype: float32  # also the dtype that training computes in
    tensor_model_parallel_size: ${trainer.n_gpus_per_node}  # one server for all ranks
    max_num_seqs: 64
    agent:
      num_workers: 1
  actor:
    strategy: fsdp2
    fsdp_config:
      use_torch_compile: false
      mixed_precision:
        param_dtype: ${actor_rollout_ref.rollout.dtype}
  ref:
    # A forward-only model is offloaded to pinned memory, which needs an accelerator. The optimiser never steps.
    optim: ${actor_rollout_ref.actor.optim}
    fsdp_config:
      forward_only: false
      use_torch_compile: false
      mixed_precision: ${actor_rollout_ref.actor.fsdp_config.mixed_precision}
