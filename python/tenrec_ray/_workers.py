"""What runs in the driver: placing the workers, and asking where they are."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from ._keeper import Keeper, free_port, own_address


class Workers:
    """The tasks of one job, which run until `stop` is called or the driver ends.

    A worker that dies comes back on the same node and port, unless the node is gone too.
    It serves the driver, and the nodes that Ray had when it was first started.

    Args:
        count: How many tasks to start.
        job: Their job's name.
        command: Starts one worker on any node. It may have flags such as `--tls`.
        resources: What each needs, in Ray's terms, such as `{"CPU": 4, "GPU": 1}`.
            A worker serves only the GPUs that Ray assigns to it.
        restarts: How often each is restarted. -1 is without limit.
        timeout: How many seconds to wait for room, and for a worker to listen.
    """

    def __init__(
        self,
        count: int,
        *,
        job: str = "worker",
        command: Sequence[str] = ("tenrec", "worker"),
        resources: Mapping[str, float] | None = None,
        restarts: int = -1,
        timeout: float = 120,
    ) -> None:
        if count < 1:
            raise ValueError(f"cannot start {count} workers")
        if isinstance(command, str):
            raise TypeError("the command must be a list of words")
        # Left to itself, Ray would start a cluster of its own, and contact outside addresses.
        if not ray.is_initialized():
            raise RuntimeError("call ray.init() first")
        needs = dict(resources or {"CPU": 1})
        self._job, self._timeout = job, timeout
        self._keepers: list[Any] = []
        self._client_address = own_address(free_port())
        self._group = placement_group([dict(needs) for _ in range(count)], strategy="SPREAD")
        try:
            ray.get(self._group.ready(), timeout=timeout)
            places = [PlacementGroupSchedulingStrategy(self._group, i) for i in range(count)]
            ask: Any = ray.remote(free_port)
            asked = [ask.options(num_cpus=0, scheduling_strategy=at).remote() for at in places]
            keeper: Any = ray.remote(Keeper)
            options = {
                "num_cpus": needs.pop("CPU", 0),
                "num_gpus": needs.pop("GPU", 0),
                "memory": needs.pop("memory", None),
                "resources": needs,
                "max_restarts": restarts,
                "max_task_retries": -1,
            }
            # Only now, since Ray may have added nodes to make room.
            nodes = {node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]}
            peers = ",".join(sorted(nodes | {ray.util.get_node_ip_address()}))
            for index, port in enumerate(ray.get(asked, timeout=timeout)):
                placed = keeper.options(scheduling_strategy=places[index], **options)
                line = [*command, "--job", job, "--task", str(index), "--allow-from", peers]
                self._keepers.append(placed.remote(line, port))
            self.cluster_spec()
        except BaseException:
            self.stop()
            raise

    def cluster_spec(self, client_job: str | None = None) -> dict[str, list[str]]:
        """The addresses by job, as in `TF_CONFIG`. It waits for workers that are restarting.

        Args:
            client_job: Also lists this process, at a free port, as that job's only task.
                Workers fetch tensors from a TensorFlow client, whose job is `localhost` by default.
        """
        if client_job == self._job:
            raise ValueError(f"'{client_job}' is the job of the workers")
        client = {client_job: [self._client_address]} if client_job else {}
        asked = [keeper.address.remote() for keeper in self._keepers]
        return {self._job: ray.get(asked, timeout=self._timeout), **client}

    def process_ids(self) -> list[int]:
        """The id of each worker's process on its node."""
        asked = [keeper.process_id.remote() for keeper in self._keepers]
        return list(ray.get(asked, timeout=self._timeout))

    def stop(self) -> None:
        """Ends the workers, and gives their resources back."""
        while self._keepers:
            ray.kill(self._keepers.pop())
        remove_placement_group(self._group)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
