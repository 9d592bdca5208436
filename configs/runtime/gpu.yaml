# @package _global_
# What `pip install ".[vllm]"` provides: vLLM, Liger's kernels for the body, and attention from torch alone.
gift:
  chunk_size: ${actor_rollout_ref.actor.ppo_max_token_len_per_gpu}  # one chunk, whose logits the backward pass reuses
actor_rollout_ref:
  model:
    use_liger: true
    override_config:
      attn_implementation: packed_rows
  rollout:
    name: vllm
    tensor_model_parallel_size: 1
ray_kwargs:
  ray_init:
    runtime_env:
      env_vars:
        # Beside vLLM, Liger would pick its CuTe kernels, which take seconds on each new set of lengths.
        LIGER_KERNEL_IMPL_ROPE: nvidia-triton
        LIGER_KERNEL_IMPL_RMS_NORM: nvidia-triton
        LIGER_KERNEL_IMPL_SWIGLU: nvidia-triton
        VLLM_USE_FLASHINFER_SAMPLER: "0"  # vLLM's own sampler needs no further package
