"""What this machine's processor offers."""

import os
import sys

import torch
from ray._private.utils import get_num_cpus


def usable_cores() -> int:
    """Within the container's quota and the process's affinity. Ray would otherwise give each worker one thread."""
    return min(get_num_cpus(), len(os.sched_getaffinity(0))) if sys.platform == "linux" else get_num_cpus()


def has_fast_bfloat16() -> bool:
    """Without these instructions bfloat16 is emulated, and several times slower than float32."""
    return torch.cpu._is_avx512_bf16_supported()
