import pytest
import torch
from support import tiny

from gift_verl.model.sampling import Sampling, sample


@pytest.mark.parametrize("drawing", [{}, {"temperature": 0}, {"top_k": 5}, {"top_p": 0.5}])
def test_banned_tokens_are_never_drawn(drawing):
    def drawn(banned_ids):
        sampling = Sampling(max_new_tokens=6, banned_ids=banned_ids, **drawing)
        samples = sample(tiny.model("qwen3").eval(), [[1, 2, 3]] * 8, sampling, (), torch.Generator().manual_seed(0))
        return {token for one in samples for token in one.ids}

    usual = drawn(())
    assert not usual & drawn(tuple(usual))
