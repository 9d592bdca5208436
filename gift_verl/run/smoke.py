"""`gift-verl smoke`: the diagnostic for each seed."""

from pathlib import Path

import torch
from omegaconf import DictConfig

from gift_verl.method.diagnostics import diagnostic
from gift_verl.outputs import json_result, require_replaceable
from gift_verl.public_settings import public_settings
from gift_verl.report.provenance import write_result
from gift_verl.run.errors import refusals_as_messages
from gift_verl.run.recipes import typed_command


def smoke(config: DictConfig) -> None:
    device = config.device if config.device != "auto" else "cuda" if torch.cuda.is_available() else "cpu"
    with refusals_as_messages():
        if device.partition(":")[0] not in ("cpu", "cuda") or (device != "cpu" and not torch.cuda.is_available()):
            raise ValueError(f"device={device} is not available here. Set device=cpu.")
        if not config.seeds:
            raise ValueError("seeds is empty, so nothing would be checked.")
        out = Path(config.out or f"runs/smoke_{torch.device(device).type}.json")
        require_replaceable(out, json_result("smoke", "diagnostic_only"), option="out=")
        runs = [diagnostic(seed, device, **config.diagnostic) for seed in config.seeds]
    for run in runs:
        failed = [name for name, passed in run["checks"].items() if not passed]
        print(
            f"seed {run['seed']} on {device}: gradient norm {run['gradient_norm']:.4f}, "
            f"parameter change {run['parameter_change']:.4f}, "
            f"{run['selected_tokens']} of {run['valid_tokens']} tokens, "
            f"r off by {run['rl_gradient_error']:.0e}, d by {run['teacher_gradient_error']:.0e}: "
            + (f"FAILED {', '.join(failed)}" if failed else "passed")
        )
    passed = all(run["passed"] for run in runs)
    result = {
        "diagnostic_only": True,
        "settings": public_settings(config)["diagnostic"],
        "passed": passed,
        "runs": runs,
    }
    write_result(out, result, command=typed_command(), device=device)
    print(f"A numerical check, not a training result. Written to {out}")
    if not passed:
        raise SystemExit(1)
