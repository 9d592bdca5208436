"""Runs verl's trainer in this process, with its output in a log file, and leaves no process behind."""

import atexit
import os
import shutil
import site
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil
from omegaconf import DictConfig, OmegaConf
from rich.console import Console

from gift_verl.report.log import RunLog
from gift_verl.run.recipes import as_list, is_local


def run_directory(config: DictConfig) -> Path:
    return Path(config.trainer.default_local_dir).expanduser()


def launch(config: DictConfig, show_line: Callable[[Console, dict], None]) -> RunLog:
    """`show_line` gets each line that verl logs, as it comes."""
    directory = run_directory(config).resolve()
    directory.mkdir(parents=True, exist_ok=True)
    config.trainer.default_local_dir = str(directory)
    log, output_file = RunLog(directory), directory / "verl.log"
    log.close_attempt()
    config.trainer.logger = list(dict.fromkeys([*as_list(config.trainer.logger), "file"]))
    _set_for_workers(config, VERL_FILE_LOGGER_PATH=str(log.live_file))
    OmegaConf.save(config, directory / "config.yaml", resolve=True)

    print(f"Starting verl. Its own output goes to {output_file}", flush=True)
    try:
        with _output_to(output_file) as console, _following(log, lambda line: show_line(console, line)):
            _run_verl(config)
    except KeyboardInterrupt:
        print(f"Stopped. To resume from a checkpoint, add trainer.default_local_dir={directory}", file=sys.stderr)
        raise SystemExit(130) from None
    except Exception as error:
        cause = str(error).strip().rpartition("\n")[2] or type(error).__name__  # Ray puts the traceback first
        raise SystemExit(f"The run failed: {cause}\nSee {output_file}") from None
    return log


def _set_for_workers(config: DictConfig, **variables: str) -> None:
    OmegaConf.update(config, "ray_kwargs.ray_init.runtime_env.env_vars", variables, force_add=True)


def _run_verl(config: DictConfig) -> None:
    import ray
    from verl.trainer.main_ppo import TaskRunnerV1, run_ppo

    with _private_ray(config):
        try:
            run_ppo(config, task_runner_class=TaskRunnerV1)
        finally:
            started = psutil.Process().children(recursive=True)
            ray.shutdown()
            for process in started:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(started, timeout=5)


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
    _set_for_workers(config, HOME=home, RAY_AUTH_TOKEN_PATH=token)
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
def _output_to(file: Path) -> Iterator[Console]:
    """Sends this process's output, and its children's, to `file`. The console still reaches the user."""
    with open(os.dup(1), "w") as stdout, open(os.dup(2), "w") as stderr, file.open("ab") as target:
        _point_output_at(target.fileno(), target.fileno())
        try:
            yield Console(file=stdout, highlight=False, markup=False, soft_wrap=True)
        except Exception:
            traceback.print_exc()
            raise
        finally:
            _point_output_at(stdout.fileno(), stderr.fileno())


def _point_output_at(stdout: int, stderr: int) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)


@contextmanager
def _following(log: RunLog, show: Callable[[dict], None]) -> Iterator[None]:
    finished = threading.Event()

    def follow() -> None:
        last_look = False
        while not last_look:
            last_look = finished.wait(0.5)
            for line in log.collect():
                show(line)

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
        log.close_attempt()
