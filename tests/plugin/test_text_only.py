import pytest
import torch
import torch.distributed as dist
from support.ranks import RankError
from verl.utils import tensordict_utils as tu

from gift_verl.plugin.text_only import require_text_batch


def _check(inputs_of_last_rank):
    from verl.utils.distributed import initialize_global_process_group_ray

    initialize_global_process_group_ray()
    inputs = inputs_of_last_rank if dist.get_rank() == dist.get_world_size() - 1 else {}
    rows = [{"loss_mask": torch.ones(3), "multi_modal_inputs": one} for one in ({}, inputs)]
    require_text_batch(tu.list_of_dict_to_tensordict(rows))
    return True


@pytest.mark.parametrize("name", ["pixel_values", "pixel_values_videos", "input_features"])
def test_media_on_one_rank_stops_every_rank(ranks, name):
    with pytest.raises(RankError) as stop:
        ranks(2).run(_check, {name: torch.zeros(2, 3)})
    assert str(stop.value).count("ValueError: A row of this step holds an image") == 2


def test_what_a_processor_adds_to_text_passes(ranks):
    assert ranks(2).run(_check, {"mm_token_type_ids": torch.zeros(1, 3)}) == [True, True]
