"""A checkpoint that version 0.1.0 saved on two ranks after one step with an EMA teacher, and what it computed next."""

import json
from pathlib import Path

import pytest
import torch
from support import tiny
from support.checkpoints import assert_gives, log_probs_of_actor
from support.worker import Actor, config_for, rollouts
from transformers import AutoConfig, AutoModelForCausalLM

from gift_verl.run.export import export

FIXTURE = Path(__file__).parents[1] / "fixtures" / "released" / "checkpoint"
STEP = FIXTURE / "global_step_1"
EXPECTED = json.loads((FIXTURE / "expected.json").read_text())
SETTINGS = ["gift.teacher.kind=ema", "gift.teacher.ema_decay=0.5", "A.actor.optim.lr=0.05"]


def _resume_and_update(config):
    actor, rows = Actor(config), rollouts()
    actor.worker.load_checkpoint(str(STEP / "actor"))
    for row in rows:
        row.old_log_probs = torch.full((len(row.response),), -5.5)
    metrics = actor.update(rows)
    return next(value for name, value in metrics.items() if name.endswith("grad_norm")), log_probs_of_actor(actor)


def test_it_resumes_to_the_next_step_of_the_run_that_saved_it(ranks, tmp_path):
    # The base has random weights, so all that the step depends on must come from the checkpoint.
    AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(STEP / "actor/huggingface")).save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    config = config_for(tmp_path, *SETTINGS, "A.model.use_remove_padding=false")
    grad_norm, log_probs = ranks(2).run(_resume_and_update, config)[0]
    assert grad_norm == pytest.approx(EXPECTED["grad_norm"], rel=1e-4)
    assert log_probs.tolist() == pytest.approx(EXPECTED["after_next_step"], abs=1e-3)


def test_it_exports_the_actor_that_saved_it(tmp_path):
    export(STEP, tmp_path / "model", dtype="float32")
    assert_gives(tmp_path / "model", torch.tensor(EXPECTED["saved"]))
