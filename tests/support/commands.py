"""Commands as a user runs them: in another process, from another folder."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from support import tiny
from support.config import expanded

GIFT_VERL = [sys.executable, "-m", "gift_verl"]
MAIN_PPO = [sys.executable, "-m", "verl.trainer.main_ppo"]
TINY_RUN = [
    "data.train_batch_size=4",
    "A.actor.ppo_mini_batch_size=2",
    "A.rollout.n=2",
    "data.max_response_length=8",
    "gift.hold_steps=1",
    "gift.exit_step=3",
    "trainer.total_training_steps=4",
    "trainer.val_before_train=false",
]


def start(command, folder, **environment):
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith(("VERL_", "RAY_EXPERIMENTAL"))
    }
    environment = inherited | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.getenv("PYTHONPATH")])),
        "COLUMNS": "160",
        **environment,
    }
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    # A shell ignores Ctrl-C in what it starts in the background, and children inherit that.
    output["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(expanded(map(str, command)), cwd=folder, env=environment, start_new_session=True, **output)


def run(command, folder, status=0, **environment):
    process = start(command, folder, **environment)
    try:
        output, _ = process.communicate(timeout=420)
    finally:
        kill_tree(process)
    assert process.returncode == status, output[-4000:]
    return output


def kill_tree(process):
    if process.poll() is None:
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
        for member in family:
            if member.is_running():
                member.kill()
        process.wait()


def wait_for(condition, process, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        if process.poll() is not None or time.monotonic() > deadline:
            kill_tree(process)
            raise AssertionError(process.communicate()[0][-4000:])
        time.sleep(0.01)


def stock_environment(folder):
    """main_ppo on the CPU, with a Ray that keeps to this machine as `gift-verl` has it do."""
    (folder / "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
    private = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_ADDRESS": "local"}
    private["GLOO_SOCKET_IFNAME"] = "lo"
    return {"VERL_PLATFORM": "cpu", "HOME": str(folder), "VERL_FILE_LOGGER_PATH": str(folder / "log.jsonl"), **private}


def data_overrides(folder):
    train = tiny.write_rows(folder / "train.parquet", [tiny.data_row(index) for index in range(40)])
    held_out = tiny.write_rows(folder / "val.parquet", [tiny.data_row(n, extra_info={"index": n}) for n in range(4)])
    return [f"data.train_files={train}", f"data.val_files={held_out}"]


def logged(file, key):
    lines = map(json.loads, file.read_text().splitlines())
    return {line["step"]: line["data"][key] for line in lines if key in line["data"]}
