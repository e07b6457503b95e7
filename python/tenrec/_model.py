"""Loading a model."""

import os
from collections.abc import Callable, Sequence
from typing import Any, Literal

from . import _native
from ._listeners import DeviceLoss, Node, Subscription

StrPath = str | os.PathLike[str]


class Model(_native.Model):
    """A loaded model. `model(**arrays)` runs its only signature, or else `serving_default`.

    Any number of threads may run it at once.
    """

    def __init__(self, *_: Any) -> None:
        self._subscriptions: set[Subscription] = set()

    def observe(
        self,
        callback: Callable[[Node], object],
        select: Callable[[str, str], object] | None = None,
        *,
        values: bool = True,
    ) -> Subscription:
        """Calls `callback` as nodes run. An exception that it raises stops the run.

        Args:
            callback: Gets each output of each node.
            select: Is asked with each node's name and op whether that node is wanted.
            values: Without them `callback` is called once for a node, which stays fused.
        """
        return Subscription(
            self._subscriptions, lambda listener: self._observe(listener, values), callback, select
        )

    def on_device_lost(self, callback: Callable[[DeviceLoss], object]) -> Subscription:
        """Calls `callback` after each loss of the model's GPU, as a run returns."""
        return Subscription(self._subscriptions, self._on_device_lost, callback)

    def __repr__(self) -> str:
        return f"<Model on {self.device} with {list(self.signatures.values())}>"


def load(
    path: StrPath,
    *,
    device: str | None = None,
    precision: Literal["float32", "bfloat16", "int8"] | None = None,
    threads: int | None = None,
    tags: Sequence[str] | None = None,
    tuning: StrPath | None = None,
    allow_files: StrPath | None = None,
    timeout: float | None = None,
) -> Model:
    """Loads a SavedModel, a frozen graph, a TF1 checkpoint, or a Keras, Lite or TensorFlow.js file.

    Args:
        path: The model's file or folder.
        device: `CPU:0`, `GPU:n`, `gpu` for the best one, an API, or part of a device's name.
        precision: What matmuls and convolutions may round to, where that is faster.
        threads: The most threads that one op uses.
        tags: Those of the graph, in a SavedModel that has several.
        tuning: A file from `tenrec tune`, which gives each layer its precision.
        allow_files: A folder below which the model's ops may read and write.
        timeout: How many seconds the ops that set the model up may take.
    """
    options = {
        "device": device,
        "precision": precision,
        "threads": threads,
        "tags": [tags] if isinstance(tags, str) else tags and list(tags),
        "tuning": tuning,
        "allow_files": allow_files,
        "timeout": timeout,
    }
    return Model(path, options)
