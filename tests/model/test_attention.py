"""Attention over packed rows, against the definition on each row alone."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import tiny
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoConfig

from gift_verl.model import attention
from gift_verl.model.attention import PACKED_ROWS, RowLayout, Scoring, attend_by_rows, attend_in_one_kernel

HEADS, KEY_HEADS, SIZE = 4, 2, 8
PLAIN = Scoring(scale=0.3, dropout=0.0, softcap=None, sinks=None)


def layout_of(lengths, window=None, device="cpu"):
    return RowLayout(torch.cat([torch.arange(length, device=device) for length in lengths]) == 0, window)


def inputs(tokens, **options):
    generator = torch.Generator().manual_seed(tokens)
    tensors = (torch.randn(tokens, heads, SIZE, generator=generator) for heads in (HEADS, KEY_HEADS, KEY_HEADS))
    return [tensor.to(**options).requires_grad_() for tensor in tensors]


def by_definition(packed, lengths, window, scoring):
    rows = []
    for query, key, value in zip(*(tensor.float().split(lengths) for tensor in packed), strict=True):
        key, value = (tensor.repeat_interleave(HEADS // KEY_HEADS, dim=1) for tensor in (key, value))
        scores = torch.einsum("qhs,khs->hqk", query, key) * scoring.scale
        scores = scores if scoring.softcap is None else scoring.softcap * (scores / scoring.softcap).tanh()
        visible = torch.ones_like(scores).tril().triu(1 - (window or len(query)))
        weights = scores.exp() * visible
        sink = 0 if scoring.sinks is None else scoring.sinks.exp()[:, None, None]
        rows.append(torch.einsum("hqk,khs->qhs", weights / (weights.sum(-1, keepdim=True) + sink), value))
    return torch.cat(rows)


def assert_same_with_gradients(ours, expected, leaves, tolerance=1e-4):
    upstream = torch.randn(expected.shape, generator=torch.Generator().manual_seed(0)).to(expected)
    results = [[output.float(), *torch.autograd.grad((output * upstream).sum(), leaves)] for output in (ours, expected)]
    torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance)


@given(
    lengths=st.lists(st.integers(1, 40) | st.sampled_from([127, 129, 600]), min_size=1, max_size=8),
    window=st.sampled_from([None, 1, 7, 200]),
    softcap=st.sampled_from([None, 1.5]),
    has_sinks=st.booleans(),
)
def test_any_rows_window_cap_and_sinks(lengths, window, softcap, has_sinks):
    packed, sinks = inputs(sum(lengths), device="cpu"), torch.linspace(-1, 2, HEADS).requires_grad_()
    scoring = Scoring(scale=0.3, dropout=0.0, softcap=softcap, sinks=sinks if has_sinks else None)
    ours = attend_by_rows(packed, layout_of(lengths, window), scoring)
    assert_same_with_gradients(ours, by_definition(packed, lengths, window, scoring), packed + [sinks] * has_sinks)


@pytest.mark.cuda
@pytest.mark.parametrize("window", [None, 7])
def test_the_flash_kernel(window):
    lengths = [300, 1, 17, 64]
    packed = inputs(sum(lengths), device="cuda", dtype=torch.bfloat16)
    ours = attend_in_one_kernel(packed, layout_of(lengths, window, "cuda"), PLAIN)
    assert_same_with_gradients(ours, by_definition(packed, lengths, window, PLAIN), packed, tolerance=0.06)


@pytest.mark.parametrize(("window", "window_size"), [(None, [-1, 0]), (7, [6, 0]), (20, [-1, 0])])
def test_what_torchs_flash_kernel_is_asked_for(window, window_size):
    """The kernel needs a GPU, but torch checks its arguments and works out its shapes without one."""
    packed = inputs(23, device="meta", dtype=torch.bfloat16)
    with torch.profiler.profile(record_shapes=True) as profile:
        output = attend_in_one_kernel(packed, layout_of([3, 20], window), PLAIN)
    (call,) = (event for event in profile.events() if event.name == "torch_attn::_varlen_attn")
    assert output.shape == (23, HEADS, SIZE)
    assert call.concrete_inputs[5:10] == [20, 20, window_size == [-1, 0], 0.3, window_size]


@pytest.mark.parametrize("length", [4, 600])
def test_the_cost_grows_with_the_number_of_rows_not_with_its_square(length):
    def cost(rows):
        capped = Scoring(scale=1.0, dropout=0.0, softcap=5.0, sinks=None)  # whose products torch can count
        with FlopCounterMode(display=False) as counter:
            attend_by_rows(inputs(rows * length, device="meta"), _on_meta(layout_of([length] * rows)), capped)
        return counter.get_total_flops()

    few = max(2, 256 // length)
    assert cost(4 * few) == 4 * cost(few) > 0


def _on_meta(layout):
    layout.reach = layout.reach.to("meta")
    return layout


def test_short_rows_share_calls():
    assert len(layout_of([4] * 320).groups) == 10


@pytest.mark.parametrize("name", ["qwen3", "olmo3", "gemma2", "gpt_oss", "gemma3", "mistral3", "phi"])
def test_a_packed_model_equals_its_eager_attention_on_each_row(name):
    model = tiny.model(name).eval()
    rows = [torch.randint(256, (n,), generator=torch.Generator().manual_seed(n)) for n in (5, 40, 1, 140)]
    model.set_attn_implementation("eager")
    expected = torch.cat([model(row[None]).logits[0] for row in rows])
    model.set_attn_implementation(PACKED_ROWS)
    positions = torch.cat([torch.arange(len(row)) for row in rows])
    packed = model(torch.cat(rows)[None], position_ids=positions[None], use_cache=False).logits[0]
    torch.testing.assert_close(packed, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("model_type", "settled"), [("qwen3", PACKED_ROWS), ("bloom", None), ("gptj", None)])
def test_a_model_with_attention_code_of_its_own_keeps_it(model_type, settled):
    config = AutoConfig.for_model(model_type, attn_implementation=PACKED_ROWS)
    attention.settle_attention(config)
    assert config._attn_implementation == settled
