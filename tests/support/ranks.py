"""Long-lived ranks, over gloo or on one GPU, since importing verl takes longer than most tests."""

import gc
import multiprocessing
import os
import pickle
import socket
import traceback
from collections import defaultdict
from copy import deepcopy
from functools import cache

import omegaconf.base


def speed_up_configs():
    """verl's configs are most of a tiny test's time. They make many small objects, and repeat their interpolations."""
    gc.freeze()  # or a full collection would go through all that was imported
    gc.set_threshold(100_000)
    omegaconf.base.parse = cache(omegaconf.base.parse)
    omegaconf.base.Metadata.__deepcopy__ = _copy_of_metadata


def _copy_of_metadata(metadata, memo):
    """Only these two of a node's fields can change in place."""
    copy = object.__new__(type(metadata))
    resolved = defaultdict(dict, deepcopy(dict(metadata.resolver_cache), memo) if metadata.resolver_cache else {})
    vars(copy).update(vars(metadata), flags=dict(metadata.flags), resolver_cache=resolved)
    return copy


def _lift_demands_for_a_gpu():
    import torch.distributed.fsdp._init_utils
    from verl.utils.activation_offload import SynchronizedGroupOffloadHandler

    # FSDP1 works over gloo, but declines to broadcast weights that are not on a GPU.
    torch.distributed.fsdp._init_utils._check_module_states_for_sync_module_states = lambda states: None
    SynchronizedGroupOffloadHandler.offload.__defaults__ = (False,)  # only an accelerator can pin memory


def _serve(rank, count, port, device, connection):
    os.environ.update(RANK=str(rank), LOCAL_RANK="0", WORLD_SIZE=str(count), GLOO_SOCKET_IFNAME="lo")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    if device == "cuda":
        for name in ("VERL_PLATFORM", "VERL_ENGINE_DEVICE"):
            os.environ.pop(name, None)
    import torch
    from verl.utils.device import get_torch_device

    get_torch_device().set_device(0)
    torch.set_num_threads(1)
    if device == "cpu":
        _lift_demands_for_a_gpu()
    os.environ.pop("RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES", None)  # or verl's worker would ask Ray for its device
    import gift_verl.plugin.actor_config  # noqa: F401
    import support.worker  # noqa: F401

    speed_up_configs()

    while True:
        function, args, kwargs = pickle.loads(connection.recv_bytes())
        try:
            connection.send_bytes(pickle.dumps((function(*args, **kwargs), None)))
        except Exception:
            connection.send_bytes(pickle.dumps((None, traceback.format_exc(limit=-8))))
        del function, args, kwargs
        gc.collect()
        gc.freeze()  # what is left came with late imports, and verl collects garbage for each model that it builds


class RankError(Exception):
    pass


class Ranks:
    def __init__(self, count, device="cpu"):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        # CPU ranks fork from one process that has imported verl. A GPU rank must import it for its own platform.
        context = multiprocessing.get_context("forkserver" if device == "cpu" else "spawn")
        context.set_forkserver_preload(["verl.workers.engine_workers", "gift_verl.plugin.actor_config", "peft"])
        self.broken, self.connections, self.processes = False, [], []
        for rank in range(count):
            ours, theirs = context.Pipe()
            self.connections.append(ours)
            self.processes.append(context.Process(target=_serve, args=(rank, count, port, device, theirs), daemon=True))
            self.processes[-1].start()

    def run(self, function, *args, **kwargs):
        """Each rank's result. A rank that hangs fails the test."""
        for connection in self.connections:
            connection.send((function, args, kwargs))
        replies = []
        for connection in self.connections:
            failed = any(error for _, error in replies)
            replies.append(connection.recv() if connection.poll(10 if failed else 120) else (None, "the rank hung"))
        errors = [error for _, error in replies if error]
        if errors and (len(errors) < len(replies) or "the rank hung" in errors):
            self.close()
        if errors:
            raise RankError("\n".join(errors))
        return [result for result, _ in replies]

    def close(self):
        self.broken = True
        for process in self.processes:
            process.kill()
            process.join()
