import json

import pytest
from support import tiny
from support.checkpoints import save_adapter
from support.commands import GIFT_VERL, run

REWARD = """
def compute_score(data_source, ground_truth, extra_info, api_key, broken=False, **_):
    if broken and data_source == "hard":
        return {"score": 1.0, "acc": float("nan")}
    if broken and ground_truth == "0":
        raise RuntimeError("the judge is down")
    return {"score": 0.1, "acc": float(ground_truth == "0")}
"""
KEY = "not-a-real-key-4567"
LONG_QUESTION = "Start. " + "1 + " * 30 + "1?"


@pytest.fixture
def command(models, tmp_path):
    (tmp_path / "reward.py").write_text(REWARD)
    long = tiny.data_row(5, data_source="hard", prompt=[{"role": "user", "content": LONG_QUESTION}])
    tiny.write_rows(tmp_path / "val.parquet", [tiny.data_row(0), tiny.data_row(1), long])
    return [
        *(*GIFT_VERL, "eval", "qwen3_1_7b", "runtime=cpu", f"A.model.path={models('qwen3')}", "--out", "scores.json"),
        *("data.val_files=val.parquet", "data.max_prompt_length=64", "data.max_response_length=4"),
        *("A.rollout.val_kwargs.n=2", "reward.custom_reward_function.path=reward.py"),
        f"+reward.custom_reward_function.reward_kwargs.api_key={KEY}",
    ]


@pytest.mark.ray
def test_eval_scores_an_adapter_on_whole_prompts_and_writes_no_secret(command, models, tmp_path):
    save_adapter(models("qwen3"), tmp_path / "tuned")
    output = run([*command, "A.model.lora_adapter_path=${oc.env:ADAPTER}"], tmp_path, ADAPTER=str(tmp_path / "tuned"))
    result = json.loads((tmp_path / "scores.json").read_text())
    assert {name: score["mean"] for name, score in result["benchmarks"].items()} == {"hard": 0, "sums": 0.5}
    assert result["equal_weight"]["pass_at"]["2"]["mean"] == 0.25 and "pass@k" in output
    assert len({digest for digest, _ in result["benchmarks"]["sums"]["by_problem"]}) == 2
    assert result["adapter"] == "$ADAPTER"
    written = [file.read_text() for file in (tmp_path / "runs").rglob("*") if file.is_file()]
    assert any(LONG_QUESTION in text for text in written)
    assert not any(KEY in text for text in (output, json.dumps(result), *written))


@pytest.mark.ray
def test_eval_gives_no_score_when_responses_lack_a_grade(command, tmp_path):
    output = run([*command, "+reward.custom_reward_function.reward_kwargs.broken=true"], tmp_path, status=1)
    assert "hard has a grade for 0 of its 2 responses, and sums has a grade for 2 of its 4" in output
    assert "the judge is down" in output and "mean@" not in output
    assert not (tmp_path / "scores.json").exists()


def test_eval_replaces_no_file_of_another_kind(tmp_path, monkeypatch):
    from gift_verl.run.evaluate import evaluate
    from gift_verl.run.recipes import run_recipe

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["gift-verl"])
    (metrics := tmp_path / "metrics.jsonl").write_text('{"step": 1}\n')
    with pytest.raises(SystemExit, match="is not a result of gift-verl eval"):
        run_recipe(lambda config: evaluate(config, out=metrics), "qwen3_1_7b", [])
    assert metrics.read_text() == '{"step": 1}\n'
