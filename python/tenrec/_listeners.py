"""Callbacks for nodes and for lost devices."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ._native import Attachment

Outcome = Literal["reopened", "moved_to_cpu", "failed"]


class Node(NamedTuple):
    """One output of a node that has run. Without an output or its values, `slot` is `None`."""

    name: str
    op: str
    device: str
    slot: int | None
    value: NDArray[Any] | None


class DeviceLoss(NamedTuple):
    """The loss of a GPU, after it has been dealt with."""

    device: str
    reason: str
    outcome: Outcome


class Subscription:
    """A callback, which is called until `close`, or the end of a `with` block or of its model."""

    def __init__(
        self,
        owner: set[Subscription],
        attach: Callable[[Listener], Attachment],
        callback: Callable[[Any], object],
        select: Callable[[str, str], object] | None = None,
    ) -> None:
        self._owner, self._callback, self._select = owner, callback, select
        self._failure: BaseException | None = None
        self._attachment: Attachment | None = attach(Listener(self))
        owner.add(self)

    def close(self) -> None:
        self._attachment = None
        self._owner.discard(self)

    def __enter__(self) -> Subscription:  # noqa: PYI034 - Python 3.10 has no Self
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Listener:
    """What the native module calls. Its hold is weak, since the collector cannot see into it."""

    def __init__(self, subscription: Subscription) -> None:
        self._subscription = weakref.ref(subscription)

    def wants(self, name: str, op: str) -> bool:
        if (subscription := self._subscription()) is None:
            return False
        try:
            return subscription._select is None or bool(subscription._select(name, op))
        except BaseException as failure:  # noqa: BLE001 - compiling cannot fail, so the node does
            subscription._failure = failure
            return True

    def report(
        self, name: str, op: str, device: str, slot: int | None, value: NDArray[Any] | None
    ) -> None:
        self._call(Node(name, op, device, slot, value))

    def lost(self, device: str, reason: str, outcome: Outcome) -> None:
        self._call(DeviceLoss(device, reason, outcome))

    def _call(self, event: Node | DeviceLoss) -> None:
        if (subscription := self._subscription()) is None:
            return
        if subscription._failure is not None:
            raise subscription._failure
        subscription._callback(event)
