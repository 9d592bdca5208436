"""Each private name that the package relies on is still where gift_verl/private.py expects it."""

import ast
import inspect
import re
from pathlib import Path
from pkgutil import resolve_name

import pytest
import torch
from omegaconf import OmegaConf

from gift_verl import private

ENGINE = "verl.workers.engine:FSDPEngineWithLMHead"
TRAINER = "verl.trainer.ppo.v1.trainer_sync:PPOTrainerSync"
AGENT_LOOP = "verl.trainer.ppo.v1.agent_loop_tq"
HANDLE = "torch.distributed.fsdp._flat_param:FlatParamHandle"


def class_at(path):
    found = resolve_name(path)
    return found if inspect.isclass(found) else private.class_behind(found)


@pytest.mark.parametrize(
    ("owner", "name", "parameters"),
    [
        (ENGINE, "_build_fsdp_module", ["module"]),
        (ENGINE, "_build_model_optimizer", []),
        (TRAINER, "_compute_old_log_prob", ["batch", "metrics"]),
        (TRAINER, "_compute_advantage", ["batch", "metrics"]),
        (TRAINER, "_update_actor", ["batch", "metrics"]),
        (f"{AGENT_LOOP}:AgentLoopWorkerTQ", "_compute_score", ["outputs", "kwargs"]),
        (f"{AGENT_LOOP}:AgentLoopWorkerTQ", "_run_agent_loop", ["sampling_params", "trajectory"]),
        (f"{AGENT_LOOP}:AgentLoopWorkerTQ", "_compute_position_ids", ["input_ids"]),
        (f"{AGENT_LOOP}:AgentLoopManagerTQ", "_init_agent_loop_workers", []),
        (HANDLE, "reshard", ["free_unsharded_flat_param"]),
        (HANDLE, "needs_unshard", []),
    ],
)
def test_methods(owner, name, parameters):
    signature = inspect.signature(getattr(class_at(owner), name))
    assert list(signature.parameters)[1 : 1 + len(parameters)] == parameters


@pytest.mark.parametrize(
    ("module", "text"),
    [
        ("verl.workers.engine.fsdp.transformer_impl", "self._autocast_dtype = param_dtype"),
        ("verl.workers.rollout.replica", "return self._server_handle"),
        ("verl.workers.rollout.replica", "return self._server_address"),
        ("torch.distributed.fsdp._init_utils", "state._handle = handle"),
        ("torch.distributed.fsdp._flat_param", "def uses_sharded_strategy"),
    ],
)
def test_attributes(module, text):
    assert text in inspect.getsource(resolve_name(module))


def test_functions():
    from verl.workers.rollout.base import get_rollout_class

    private.mark_first_dimension_dynamic(tensor := torch.ones(3, 4))
    assert tensor._dynamo_dynamic_indices == {0}
    assert private.has_fast_bfloat16() in (True, False) and private.cores_within_quota() >= 1
    private.register_rollout_adapter("for_this_test", "pathlib.Path")
    assert get_rollout_class("for_this_test", "async") is Path
    config = OmegaConf.create({"a": {"b": {}}})
    assert private.root_of(config.a.b) is config


def test_no_other_file_uses_a_private_name_of_another_package():
    sources = {
        file: file.read_text() for file in Path(private.__file__).parent.rglob("*.py") if file.name != "private.py"
    }
    nodes = [node for text in sources.values() for node in ast.walk(ast.parse(text))]
    ours = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    ours |= {node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)}
    allowed = ours | {"_replace", "_asdict", "_make", "_fields"}  # a NamedTuple's are public
    used = set()
    for file, text in sources.items():
        for node in ast.walk(ast.parse(text)):
            names = [node.attr] if isinstance(node, ast.Attribute) else []
            if isinstance(node, ast.ImportFrom):
                names = [*(node.module or "").split("."), *(alias.name for alias in node.names)]
            used |= {(file.name, name) for name in names if re.fullmatch(r"_[^_]\w*", name) and name not in allowed}
    assert not used
