"""Runs TensorFlow, Keras and TensorFlow Lite models on NumPy arrays.

model = tenrec.load("examples/digits/model")
model(image=np.zeros([1, 8, 8, 1]))["probabilities"]
"""

import importlib
import os
from typing import TYPE_CHECKING

from . import _native, errors
from ._listeners import DeviceLoss, Node, Subscription
from ._model import Model, load
from ._native import Signature, TensorSpec, devices

__version__ = _native.VERSION
__all__ = [
    "DeviceLoss",
    "Model",
    "Node",
    "Signature",
    "Subscription",
    "TensorSpec",
    "devices",
    "errors",
    "lite",
    "load",
    "segment",
]

if TYPE_CHECKING:
    from . import lite, segment
else:
    # They import NumPy, for which the command should not wait.
    def __getattr__(name: str) -> object:
        if name in ("lite", "segment"):
            return importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module 'tenrec' has no attribute '{name}'")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_native.before_fork,
        after_in_parent=lambda: _native.after_fork(is_child=False),
        after_in_child=lambda: _native.after_fork(is_child=True),
    )
