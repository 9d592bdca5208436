"""Runs verl's trainer in this process, with its output in a log file, and leaves no process behind."""

import atexit
import os
import shutil
import signal
import site
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from rich.console import Console

from gift_verl.public_settings import Censor
from gift_verl.report.log import Line, RunLog
from gift_verl.report.losses import FILE_VARIABLE, Losses
from gift_verl.run.errors import explained, refusals_as_messages
from gift_verl.run.output import output_to
from gift_verl.run.recipes import as_list, is_local
from gift_verl.run_folder import RunFolder


def run_directory(config: DictConfig) -> Path:
    return Path(config.trainer.default_local_dir).expanduser()


def launch(config: DictConfig, show_line: Callable[[Console, Line], None]) -> RunLog:
    """Run verl on `config`, alone in its folder. `show_line` gets the console and each line that verl logs."""
    folder, censor = RunFolder(run_directory(config).resolve()), Censor().learn(config)
    with ExitStack() as held:
        with refusals_as_messages():
            losses = Losses(config, folder.path / "losses.live.jsonl")
            held.enter_context(folder.locked())
            folder.record(config)
            log = RunLog(folder.path)
            log.close_attempt()
        _adapt_for_verl(config, folder, log, losses)

        output_file = folder.path / "verl.log"
        print(f"Starting verl. Its own output goes to {output_file}", flush=True)
        try:
            with output_to(output_file, censor) as console, _following(log, losses, console, show_line):
                _run_verl(config)
        except (KeyboardInterrupt, SystemExit) as stop:
            print(f"Stopped. {_how_to_resume(config, folder)}", file=sys.stderr)
            raise SystemExit(128 + (signal.SIGTERM if isinstance(stop, SystemExit) else signal.SIGINT)) from None
        except Exception as error:
            raise SystemExit(censor(f"The run failed: {explained(error)}\nSee {output_file}")) from None
    if reason := losses.reason_to_stop():  # the trainer looks only before it asks for more responses
        raise SystemExit(censor(f"The run failed: {reason}\nSee {output_file}"))
    return log


def _how_to_resume(config: DictConfig, folder: RunFolder) -> str:
    if (checkpoint := folder.latest_checkpoint()) is None:
        return "No checkpoint was saved, so the same command starts again."
    # A sweep is given the folder that holds those of its jobs.
    sweeping = HydraConfig.initialized() and HydraConfig.get().mode == RunMode.MULTIRUN
    overrides = f"trainer.default_local_dir={folder.path.parent if sweeping else folder.path}"
    if config.trainer.resume_mode != "auto":
        overrides += " trainer.resume_mode=auto"
    return f"To resume from {checkpoint.name}, repeat the command with {overrides}"


def _adapt_for_verl(config: DictConfig, folder: RunFolder, log: RunLog, losses: Losses) -> None:
    from gift_verl.plugin.driver import adapt_for_ray

    config.trainer.default_local_dir = str(folder.path)
    config.trainer.logger = list(dict.fromkeys([*as_list(config.trainer.logger), "file"]))
    _set_for_workers(config, VERL_FILE_LOGGER_PATH=str(log.live_file), **{FILE_VARIABLE: str(losses.file)})
    adapt_for_ray(config)


def _set_for_workers(config: DictConfig, **variables: str) -> None:
    OmegaConf.update(config, "ray_kwargs.ray_init.runtime_env.env_vars", variables, force_add=True)


def _run_verl(config: DictConfig) -> None:
    import ray
    from verl.trainer.main_ppo import TaskRunnerV1, run_ppo

    with _private_ray(config):
        # Ray replaces this handler with one that does the same.
        on_sigterm = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(number))
        try:
            run_ppo(config, task_runner_class=TaskRunnerV1)
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Slurm signals the job's shell as well as its processes
            signal.alarm(0)  # on SIGTERM, Ray's crash reporter sets an alarm that aborts the process
            started = psutil.Process().children(recursive=True)
            ray.shutdown()
            for process in started:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(started, timeout=5)
            signal.signal(signal.SIGTERM, on_sigterm)


@contextmanager
def _private_ray(config: DictConfig) -> Iterator[None]:
    """A starting Ray asks cloud metadata addresses who hosts it, unless its home folder holds a cluster config."""
    if not is_local(config):
        yield
        return
    home = str(Path.home())
    OmegaConf.update(config, "ray_kwargs.ray_init.address", "local", force_add=True)
    scratch = _scratch_home()
    # Workers get the real home back, but must find the access token that Ray writes into this one.
    token = os.environ.get("RAY_AUTH_TOKEN_PATH", f"{scratch}/.ray/auth_token")
    _set_for_workers(config, HOME=home, RAY_AUTH_TOKEN_PATH=token, VLLM_NO_USAGE_STATS="1")
    # Python finds packages that were installed with --user through HOME too.
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
    os.environ["HOME"] = scratch
    try:
        yield
    finally:
        os.environ["HOME"] = home


@cache
def _scratch_home() -> str:
    """One for all the jobs of a sweep, since Ray writes its access token only once in a process."""
    scratch = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    Path(scratch, "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
    return scratch


@contextmanager
def _following(
    log: RunLog, losses: Losses, console: Console, show_line: Callable[[Console, Line], None]
) -> Iterator[None]:
    """While the block runs, show each line that verl logs, and the responses that its step lost."""
    finished = threading.Event()

    def tell_losses(up_to_step: float) -> None:
        losses.read()
        for sentence in losses.news(up_to_step):
            console.print(f"Warning: {sentence}")

    def follow() -> None:
        last_look = False
        while not last_look:
            last_look = finished.wait(0.5)
            for line in log.collect():
                show_line(console, line)
                tell_losses(line["step"])
        tell_losses(float("inf"))

    losses.delete_file()
    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
        log.close_attempt()
        losses.delete_file()
