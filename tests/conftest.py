import os

os.environ["VERL_PLATFORM"] = "cpu"  # before anything imports verl

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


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

    def get(count):
        if count not in started or started[count].broken:
            started[count] = Ranks(count)
        return started[count]

    yield get
    for group in started.values():
        group.close()
