"""A verl platform whose devices are CPU processes joined by gloo."""

import os
import socket
from contextlib import AbstractContextManager, nullcontext

import torch
import torch.distributed as dist
from verl.plugin.platform.platform_base import PlatformBase
from verl.plugin.platform.platform_manager import PlatformRegistry

from gift_verl.cpu.machine import usable_cores


class _DeviceId(str):
    """verl uses a device id both as `tensor.to(id)` and, for FSDP1, as f"cpu:{id}"."""

    def __format__(self, spec: str) -> str:
        return "0"


class _DeviceModule:
    """`torch.cpu`, plus the calls that verl makes on every device."""

    get_rng_state = staticmethod(torch.get_rng_state)
    set_rng_state = staticmethod(torch.set_rng_state)

    def __getattr__(self, name: str) -> object:
        return getattr(torch.cpu, name)

    def _no_device_memory(self, *args: object) -> int:
        return 0

    empty_cache = memory_allocated = memory_reserved = max_memory_allocated = max_memory_reserved = _no_device_memory

    def mem_get_info(self, *args: object) -> tuple[int, int]:
        return 0, 0

    def get_device_name(self, *args: object) -> str:
        return "CPU"

    def set_device(self, index: int) -> None:
        # verl would ask for the backend "cpu:gloo,cpu:gloo", which torch rejects, but it keeps a group that exists.
        if "RANK" in os.environ and not dist.is_initialized():
            _join_process_group(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))


def _join_process_group(rank: int, world_size: int) -> None:
    host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    # Left to itself, the store listens on every interface.
    listener = socket.create_server((host, port)).detach() if rank == 0 else None
    store = dist.TCPStore(host, port, world_size, is_master=rank == 0, master_listen_fd=listener)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=world_size)
    torch.set_num_threads(max(1, usable_cores() // world_size))


@PlatformRegistry.register(platform="cpu")
class CpuPlatform(PlatformBase):
    device_name = vendor_name = "cpu"
    device_module = _DeviceModule()

    def is_available(self) -> bool:
        return True

    def is_platform_available(self, use_smi_check: bool = False) -> bool:
        return False  # chosen by VERL_PLATFORM, never detected

    def current_device(self) -> str:
        return _DeviceId("cpu")

    def device_count(self) -> int:
        return 1

    def set_device(self, device_index: int) -> None:
        self.device_module.set_device(device_index)

    def manual_seed(self, seed: int) -> None:
        torch.manual_seed(seed)

    manual_seed_all = manual_seed

    def _nothing(self, *args: object, **kwargs: object) -> None: ...

    synchronize = set_allocator_settings = empty_cache = profiler_start = profiler_stop = cudart = _nothing

    def get_device_capability(self, device_index: int = 0) -> tuple[None, None]:
        return None, None

    def communication_backend_name(self) -> str:
        return "gloo"

    def visible_devices_envvar(self) -> str:
        return "CUDA_VISIBLE_DEVICES"

    def nvtx_range(self, msg: str) -> AbstractContextManager:
        return nullcontext()

    def ray_resource_name(self) -> str:
        return "GPU"  # verl counts no other resource, so each rank takes a logical GPU

    def ray_resource_options(self, num_gpus: float) -> dict[str, float]:
        return {"num_gpus": num_gpus}

    def ray_noset_envvars(self) -> list[str]:
        return ["RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"]

    def is_ipc_supported(self) -> bool:
        return False
