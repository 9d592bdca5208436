"""separate_async refuses verl's in-process weight transport, and verl's others need GPUs."""

from ray.util.queue import Queue
from verl.checkpoint_engine.base import CheckpointEngine, CheckpointEngineRegistry


@CheckpointEngineRegistry.register("ray_queue")
class QueueTransport(CheckpointEngine):
    def __init__(self, bucket_size, is_master=None):
        self.receives, self.is_master, self.queue = is_master is None, is_master, None

    def prepare(self):
        if self.receives and self.queue is None:
            self.queue = Queue(actor_options={"num_cpus": 0})
        return {"queue": self.queue}

    @classmethod
    def build_topology(cls, senders, receivers, metadata):
        queues = [entry["queue"] for entry in metadata[senders:]]
        return {"queues": [queues] * senders}, {"queues": [[]] * receivers}

    def init_process_group(self, queues):
        self.queues = queues

    def finalize(self):
        pass

    async def send_weights(self, weights, global_steps=None):
        copies = [(name, weight.detach().clone()) for name, weight in weights]
        for queue in self.queues if self.is_master else ():
            await queue.put_async(copies)

    async def receive_weights(self, global_steps=None):
        for item in await self.queue.get_async():
            yield item
