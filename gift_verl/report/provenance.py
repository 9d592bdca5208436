"""Writes a result with what it takes to repeat it: command, commit, hardware and versions."""

import json
import platform
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

import torch

from gift_verl.files import written_whole


def hardware(device: str) -> dict[str, object]:
    if torch.device(device).type == "cuda":
        return {"device": torch.cuda.get_device_name(device), "cuda": torch.version.cuda}
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return {"device": model[1] if model else platform.machine(), "threads": torch.get_num_threads()}


def commit() -> str | None:
    """None unless this package runs from its own checkout."""
    root = Path(__file__).parents[2]
    if not (root / ".git").exists():
        return None
    return subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], cwd=root, text=True).strip()


def write_result(file: Path, result: Mapping[str, object], *, command: str, device: str = "cpu") -> None:
    versions = {"python": platform.python_version(), "torch": torch.__version__}
    record = {"command": command, "commit": commit(), "hardware": hardware(device), "versions": versions, **result}
    with written_whole(file) as partial:
        partial.write_text(json.dumps(record, indent=1) + "\n")
