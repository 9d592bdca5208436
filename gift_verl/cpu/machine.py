"""What this machine's processor offers."""

import torch
from ray._private.utils import get_num_cpus


def usable_cores() -> int:
    """Within the container's quota. Ray would otherwise give each worker one thread."""
    return get_num_cpus()


def has_fast_bfloat16() -> bool:
    """Without these instructions bfloat16 is emulated, and several times slower than float32."""
    return torch.cpu._is_avx512_bf16_supported()
