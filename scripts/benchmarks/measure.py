"""Time and peak memory of contenders that run in turn, on a CPU (Linux) or a CUDA device."""

import ctypes
import gc
import os
import re
import shlex
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from gift_verl.private import has_fast_bfloat16
from gift_verl.report.provenance import write_result

# Huge pages, as the CPU runtime has them. Page faults would count most against the contenders with full logits.
os.environ["THP_MEM_ALLOC_ENABLE"] = "1"

VOCAB, TOP_K = 151_936, 100
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPE = torch.bfloat16 if DEVICE == "cuda" or has_fast_bfloat16() else torch.float32  # as in the demo


def _status_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def free_bytes() -> int:
    if DEVICE == "cuda":
        return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    return 1024 * int(re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[0])


def once(work: Callable[[], Any]) -> dict[str, float]:
    """Memory is the peak above what was held at the start: allocated on CUDA, resident on a CPU."""
    gc.collect()
    if DEVICE == "cuda":
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated()
    else:
        ctypes.CDLL("libc.so.6").malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets this process's VmHWM
        held = _status_bytes("VmRSS")
    start = time.perf_counter()
    work()
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    peak = torch.cuda.max_memory_allocated() if DEVICE == "cuda" else _status_bytes("VmHWM")
    return {"seconds": round(seconds, 4), "peak_mib": round((peak - held) / 2**20)}


def in_turn(contenders: dict[str, Callable[[], Any]], rounds: int) -> dict[str, dict[str, float]]:
    """Each contender's fastest round."""
    best: dict[str, dict[str, float]] = {}
    for _ in range(rounds):
        for name, work in contenders.items():
            result = once(work)
            best[name] = min(best.get(name, result), result, key=lambda one: one["seconds"])
            print(f"  {name}: {result}", flush=True)
    return best


def require_agreement(name: str, ours: torch.Tensor, theirs: torch.Tensor, tolerance: float = 0.03) -> float:
    """The tolerance is for bfloat16, in which some contenders also take the softmax."""
    distance = ((ours.float() - theirs.float()).norm() / ours.float().norm()).item()
    if not distance <= tolerance:
        raise SystemExit(f"{name} is {distance:.3f} away from ours, so timing it would mean nothing.")
    return round(distance, 5)


def save(name: str, result: dict[str, Any], folder: Path) -> None:
    file = folder / f"{name}_{DEVICE}.json"
    write_result(file, {"dtype": str(DTYPE), **result}, command=shlex.join(["python", *sys.argv]), device=DEVICE)
    print(f"Wrote {file}")
