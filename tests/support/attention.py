"""attn_implementation=gloo_ulysses. verl adds the Ulysses all-to-all to flash attention only, which needs a GPU."""

from transformers import AttentionInterface
from verl.utils import ulysses

from gift_verl.model.attention import Scoring


def _packed_causal(query, key, value, positions, scaling, softcap=None):
    row = (positions == 0).cumsum(0)
    mask = (row[:, None] == row).tril()
    return Scoring(scale=scaling, dropout=0.0, softcap=softcap, sinks=None).attend(query, key, value, mask)


def gloo_ulysses(module, query, key, value, attention_mask, position_ids, scaling=None, softcap=None, **_):
    whole = (ulysses.gather_seq_scatter_heads(x, seq_dim=2, head_dim=1) for x in (query, key, value))
    output = _packed_causal(*whole, ulysses.all_gather_tensor(position_ids[0]), scaling, softcap)
    return ulysses.gather_heads_scatter_seq(output, seq_dim=2, head_dim=1).transpose(1, 2).contiguous(), None


def shard_blind(module, query, key, value, attention_mask, position_ids, scaling=None, **_):
    return _packed_causal(query, key, value, position_ids[0], scaling).transpose(1, 2).contiguous(), None


AttentionInterface.register("gloo_ulysses", gloo_ulysses)
AttentionInterface.register("shard_blind", shard_blind)
