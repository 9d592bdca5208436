import os
import pickle

os.environ["VERL_PLATFORM"] = "cpu"  # before anything imports verl

import pytest
from hypothesis import settings
from omegaconf import OmegaConf

from gift_verl.run.recipes import verl_configs

pytest.register_assert_rewrite("support")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    import torch  # only here, since the process that hands out the tests has no use for it
    from support.ranks import speed_up_configs

    torch.set_num_threads(1)  # the tensors are tiny, and a spinning thread would slow the ranks down
    speed_up_configs()


@pytest.fixture(scope="session", autouse=True)
def parse_each_installed_config_once():
    """Hydra parses some thirty of verl's YAML files for every config that it composes."""
    load, parsed = OmegaConf.load, {}

    def load_once(file):
        name = str(getattr(file, "name", ""))
        if not name.startswith(verl_configs()):
            return load(file)
        if name not in parsed:
            parsed[name] = pickle.dumps(load(file))
        return pickle.loads(parsed[name])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OmegaConf, "load", load_once)
        yield


def pytest_runtest_setup(item):
    import torch

    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """models("qwen3") is the folder of a tiny model of that architecture."""
    from functools import cache

    from support.tiny import save_model

    root = tmp_path_factory.mktemp("models")
    return cache(lambda name: str(save_model(name, root / name)))


@pytest.fixture(scope="session")
def ranks():
    """ranks(n).run(function, ...) calls it on n gloo ranks, which are started once."""
    from support.ranks import Ranks

    started = {}

    def get(count, device="cpu"):
        if (count, device) not in started or started[count, device].broken:
            started[count, device] = Ranks(count, device)
        return started[count, device]

    yield get
    for group in started.values():
        group.close()
