"""Pixel classification of arrays: train on a few painted pixels, and label all the others.

classifier = tenrec.segment.train(image, labels)
segmentation = classifier.apply(image)
"""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import as_array
from .errors import InvalidArgumentError

__all__ = ["Classifier", "load", "train"]

_ORDER = "TZCYX"


class Classifier:
    """A random forest over Gaussian features. `train` and `load` make one."""

    def __init__(self, native: _native.Classifier) -> None:
        self._native = native

    @property
    def classes(self) -> dict[int, str]:
        """Each class's value in an image of labels, and its name."""
        return {value: name for name, value in self._native.classes}

    @property
    def out_of_bag_accuracy(self) -> float | None:
        """The share of labelled pixels that the trees which never saw them get right."""
        return self._native.out_of_bag_accuracy

    def apply(
        self,
        image: Any,
        *,
        axes: str | None = None,
        probabilities: bool = False,
        device: str | None = None,
        threads: int | None = None,
    ) -> NDArray[Any]:
        """Gives each pixel's label, in the image's shape without its channels.

        Args:
            image: An array with the channels that the classifier was trained on.
            axes: A letter of `TZCYX` for each axis, where the shape does not tell.
            probabilities: Gives those instead, with a first axis for the `classes`.
            device: Where to compute, as for `tenrec.load`.
            threads: How many to use.
        """
        pixels, channels = as_array(image), self._native.channels
        ends = [
            at for at in (pixels.ndim - 1, 0) if pixels.ndim > 2 and pixels.shape[at] == channels
        ]
        axes = axes.upper() if axes else _guess(pixels, ends if channels > 1 else None)
        result = self._native.apply(_ordered(pixels, axes), probabilities, device, threads)
        kept = axes.replace("C", "")
        stored = sorted(kept, key=_ORDER.index)
        result = result.reshape(-1, *(pixels.shape[axes.index(letter)] for letter in stored))
        result = result.transpose(0, *(1 + stored.index(letter) for letter in kept))
        return result if probabilities else result[0]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the file that `load` and `tenrec segment apply` read."""
        self._native.save(path)


def load(path: str | os.PathLike[str]) -> Classifier:
    """Reads a classifier of Tenrec's, or one of Labkit's `.classifier` files."""
    return Classifier(_native.Classifier.load(path))


def train(
    image: Any,
    labels: Any,
    *,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    sigmas: Sequence[float] | None = None,
    filters: Sequence[str] | None = None,
    by_slice: bool = False,
    trees: int = 100,
    seed: int = 1,
    device: str | None = None,
    threads: int | None = None,
) -> Classifier:
    """Trains a classifier on the labelled pixels.

    Args:
        image: An array, or a list of them.
        labels: One for each image, in its shape without its channels. 0 is unlabelled.
        axes: A letter of `TZCYX` for each axis of an image, where the shapes do not tell.
        spacing: The size of a pixel along (z, y, x) or (y, x), in any unit.
        sigmas: The scales of the filters, in pixels along x. The default is 1, 2, 4 and 8.
        filters: The names that `tenrec segment train --filters` takes.
        by_slice: Filters each slice of a stack on its own.
        trees: How many to grow.
        seed: The same seed gives the same classifier.
        device: Where to compute, as for `tenrec.load`.
        threads: How many to use.
    """
    are_many = isinstance(image, list | tuple) and all(np.ndim(it) >= 2 for it in image)
    images, all_labels = (image, labels) if are_many else ([image], [labels])
    if len(images) != len(all_labels):
        raise InvalidArgumentError(f"{len(images)} images have {len(all_labels)} arrays of labels")
    if spacing is not None and not (len(spacing) in (2, 3) and min(spacing) > 0):
        raise InvalidArgumentError(f"the spacing must be 2 or 3 positive sizes, not {spacing}")
    options = {
        "spacing": None if spacing is None else [*spacing[::-1], spacing[-1]][:3],
        "sigmas": sigmas,
        "filters": filters,
        "by_slice": by_slice,
        "trees": trees,
        "seed": seed,
        "device": device,
        "threads": threads,
    }
    pairs = zip(map(as_array, images), map(as_array, all_labels), strict=True)
    return Classifier(_native.Classifier.train([_example(*it, axes) for it in pairs], options))


def _example(
    pixels: NDArray[Any], labels: NDArray[Any], axes: str | None
) -> tuple[NDArray[Any], NDArray[Any]]:
    shape = pixels.shape
    places = [at for at in range(pixels.ndim) if shape[:at] + shape[at + 1 :] == labels.shape]
    if not (axes or places or shape == labels.shape):
        raise InvalidArgumentError(f"the labels are {labels.shape}, but the image is {shape}")
    axes = axes.upper() if axes else _guess(pixels, places or None)
    return _ordered(pixels, axes), _ordered(labels, axes.replace("C", ""))


def _guess(pixels: NDArray[Any], channel_axes: list[int] | None) -> str:
    """The last of `TZYX`, with channels at the only place where they can be."""
    letters = list("TZYX")[-(pixels.ndim - (channel_axes is not None)) :]
    if channel_axes is not None and len(channel_axes) == 1:
        letters.insert(channel_axes[0], "C")
    elif channel_axes is not None:
        raise InvalidArgumentError(f"the channels of {pixels.shape} are not clear: give axes=")
    return "".join(letters)


def _ordered(pixels: NDArray[Any], axes: str) -> NDArray[Any]:
    """A view with all five axes."""
    if not (len(set(axes)) == len(axes) == pixels.ndim and {*"YX"} <= {*axes} <= {*_ORDER}):
        raise InvalidArgumentError(
            f"the axes '{axes}' do not fit {pixels.shape}: give one of {_ORDER} for each, "
            "with Y and X among them"
        )
    if not pixels.size:
        raise InvalidArgumentError(f"an image of shape {pixels.shape} has no pixels")
    absent = [letter for letter in _ORDER if letter not in axes]
    whole = pixels.reshape(pixels.shape + (1,) * len(absent))
    return whole.transpose([[*axes, *absent].index(letter) for letter in _ORDER])
