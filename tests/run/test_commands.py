"""`gift-verl`, as a user runs it."""

import json
import os
import shutil
import signal
import sys

import psutil
import pytest
from support import released_run
from support.commands import GIFT_VERL, TINY_RUN, data_overrides, kill_tree, logged, run, start, wait_for
from support.config import expanded

from gift_verl import cli
from gift_verl.run_folder import RunFolder


def test_smoke_records_three_seeds(tmp_path):
    run([*GIFT_VERL, "smoke", "device=cpu"], tmp_path)
    result = json.loads((tmp_path / "runs" / "smoke_cpu.json").read_text())
    assert result["diagnostic_only"] and result["passed"]
    assert [one["seed"] for one in result["runs"]] == [42, 43, 44]
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]


@pytest.fixture
def stop_message(tmp_path, monkeypatch):
    """What a command stops with. It runs in this process, which has imported torch and verl already."""

    def run_here(*words):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["gift-verl", *expanded(words)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code

    return run_here


def test_smoke_fails_when_a_check_does(stop_message, capsys):
    assert stop_message("smoke", "diagnostic.tolerance=1e-30") == 1
    assert "FAILED rl_gradient_matches_autograd" in capsys.readouterr().out


def test_hydra_prints_a_recipe(tmp_path):
    output = run([*GIFT_VERL, "train", "qwen3_4b", "gift.exit_step=60", "--cfg", "job", "--resolve"], tmp_path)
    assert "path: Qwen/Qwen3-4B" in output and "exit_step: 60" in output and "${" not in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "qwen5"], "qwen3_1_7b"),
        (["train", "qwen3_4b"], "Make it with gift-verl prepare"),
        (["export", ".", "--out", "x"], "no checkpoint"),
    ],
)
def test_mistakes_get_a_message(stop_message, arguments, message):
    assert message in stop_message(*arguments)


def test_a_run_that_this_machine_cannot_hold_stops_before_ray(stop_message, models, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    assert "Set RAY_ADDRESS" in stop_message(
        "train", "qwen3_4b", f"A.model.path={models('qwen3')}", *data_overrides(tmp_path)
    )
    assert not (tmp_path / "runs").exists()


@pytest.mark.ray
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "slurm"])
def test_the_demo_keeps_to_loopback_and_a_stop_leaves_nothing(models, tmp_path, stop):
    overrides = [f"A.model.path={models('qwen3')}", "data.max_prompt_length=256", "trainer.default_local_dir=run"]
    process = start([*GIFT_VERL, "demo", *overrides, "trainer.val_before_train=false", "trainer.save_freq=1"], tmp_path)
    try:
        wait_for((tmp_path / "run" / "metrics.jsonl").exists, process)
        family = psutil.Process(process.pid).children(recursive=True)
        sockets = [socket for member in family for socket in member.net_connections() if socket.status == "LISTEN"]
        with pytest.raises(ValueError, match=f"in use by process {process.pid} "):
            RunFolder(tmp_path / "run").locked().__enter__()
        os.killpg(process.pid, stop)
        output, _ = process.communicate(timeout=60)
    finally:
        kill_tree(process)
    assert sockets and {socket.laddr.ip.removeprefix("::ffff:") for socket in sockets} <= {"127.0.0.1", "::1"}
    assert process.returncode == 128 + stop and "step   1  coverage 1.00" in output and len(output.splitlines()) < 10
    assert "To resume from global_step_" in output and f"trainer.default_local_dir={tmp_path}/run" in output
    assert not [member for member in family if member.is_running() and member.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.ray
def test_prepare_check_train_kill_resume_and_eval(models, tmp_path):
    for name, count in [("train", 40), ("easy", 3), ("hard", 2)]:
        rows = [{"question": f"{n} + {n}?", "answer": f"Twice {n}.\n#### {2 * n}"} for n in range(count)]
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        run([*GIFT_VERL, "prepare", f"{name}.jsonl", "--out", f"{name}.parquet"], tmp_path)
    recipe = [
        *("qwen3_1_7b", "runtime=cpu", f"A.model.path={models('qwen3')}", *TINY_RUN, "gift.exit_step=5"),
        *("data.train_files=train.parquet", "data.val_files=[easy.parquet,hard.parquet]", "trainer.save_freq=1"),
        *("gift.teacher.kind=ema", "A.model.lora_rank=4", "A.actor.optim.lr=0.1"),
    ]
    report = run([*GIFT_VERL, "check", *recipe], tmp_path)
    assert "Solution: Twice 0." in report and "Training rows: 40" in report
    assert "the run ends at step 4, before the teacher leaves at step 5" in report
    folder = tmp_path / "runs" / "qwen3_1_7b"
    assert not folder.exists()

    process = start([*GIFT_VERL, "train", *recipe], tmp_path)
    wait_for((folder / "global_step_3").exists, process)  # in the middle of a save
    kill_tree(process)
    before = (folder / "metrics.jsonl").read_text()
    run([*GIFT_VERL, "train", *recipe], tmp_path)
    assert (folder / "metrics.jsonl").read_text().startswith(before)
    coverage = logged(folder / "metrics.jsonl", "actor/gift/coverage")
    assert coverage.pop(3, 0.5) == 0.5  # unlogged if the kill came between that step's save and its log line
    assert coverage == {1: 1, 2: 0.75, 4: 0.25}

    output = run([*GIFT_VERL, "eval", *recipe, "--out", "scores.json"], tmp_path)
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert "mean@12" in output and scores["model"].endswith("global_step_4")
    assert {name: score["problems"] for name, score in scores["benchmarks"].items()} == {"easy": 3, "hard": 2}


FAILING_REWARD = """
from itertools import count

calls = count(1)


def compute_score(ground_truth, api_key, **_):
    call = next(calls)  # 8 for each step, and 8 for its validation
    if call > 8 and call % 2:
        raise ConnectionError(f"the judge refuses {api_key}")
    return float("nan") if call == 1 else float(call > 8 or call % 2)
"""


@pytest.mark.ray
def test_a_released_run_resumes_tells_its_losses_and_keeps_its_key_to_itself(models, tmp_path):
    folder = released_run.copy_into(tmp_path)
    shutil.copytree(models("qwen3"), tmp_path / "model")
    data_overrides(tmp_path)
    (tmp_path / "reward.py").write_text(FAILING_REWARD)
    more = ["trainer.total_training_steps=9", "trainer.test_freq=3"]
    more.append("+ray_kwargs.ray_init.runtime_env.env_vars.JUDGE='open sesame now'")
    command = [*GIFT_VERL, "train", released_run.RECIPE, *released_run.OVERRIDES, *more]
    output = run(command, tmp_path, status=1, JUDGE_KEY=released_run.KEY)

    assert "Step 3 lost 1 of 8 training responses" in output and "1 x ValueError: the reward is nan" in output
    assert "Step 3 lost 4 of 8 validation responses" in output and "Step 4 lost 4 of 8 training responses" in output
    assert "4 x ConnectionError: the judge refuses" in output and "The run failed: It keeps losing" in output
    assert logged(folder / "metrics.jsonl", "actor/gift/coverage") == {1: 1, 2: 0.75, 3: 0.5, 4: 0.25}
    assert logged(folder / "metrics.jsonl", "actor/gift/skipped_updates")[3] == 0
    assert logged(folder / "metrics.jsonl", "actor/grad_norm")[3] > 0
    written = output + "".join(file.read_text() for file in folder.iterdir() if file.is_file())
    assert released_run.KEY not in written and "sesame" not in written and "Training Progress" in written


@pytest.mark.ray
def test_a_sweep_gives_each_variant_its_own_folder_and_the_demo_ends_with_a_report(models, tmp_path):
    shrunk = [
        f"A.model.path={models('qwen3')}",
        "data.max_prompt_length=256",
        *TINY_RUN,
        "trainer.total_training_steps=1",
    ]
    run(
        [
            *GIFT_VERL,
            "demo",
            "--multirun",
            "gift=opsd,grpo",
            *shrunk,
            "trainer.test_freq=-1",
            "trainer.default_local_dir=sweep",
        ],
        tmp_path,
    )
    for name in ("opsd", "grpo"):
        assert logged(tmp_path / "sweep" / f"gift_{name}" / "metrics.jsonl", f"actor/gift/variant/{name}") == {1: 1}
        assert f">{name}</td>" in (tmp_path / "sweep" / f"gift_{name}" / "report.html").read_text()
