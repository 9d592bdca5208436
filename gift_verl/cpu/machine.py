"""What this machine's processor offers."""

import os
import sys

from gift_verl.private import cores_within_quota


def usable_cores() -> int:
    """Within the container's quota and the process's affinity. Ray would otherwise give each worker one thread."""
    quota = cores_within_quota()
    return min(quota, len(os.sched_getaffinity(0))) if sys.platform == "linux" else quota
