"""Pixel classification of arrays."""

import numpy as np
import pytest
from tenrec import segment
from tenrec.errors import InvalidArgumentError

QUICK = {"sigmas": [1], "filters": ["original", "gaussian"], "trees": 5}


def scene(*shape):
    """Noisy pixels, their true classes, and a fifth of those as labels."""
    random = np.random.default_rng(0)
    truth = np.where(np.indices(shape).sum(0) < sum(shape) // 2, 1, 300)
    image = (truth > 1) * 100 + random.integers(20, size=shape)
    return image.astype("u2"), truth, truth * (random.random(shape) < 0.2)


@pytest.mark.parametrize("shape", [(20, 24), (5, 12, 14), (2, 3, 12, 14)])
def test_planes_stacks_and_series_are_labelled(shape):
    image, truth, labels = scene(*shape)
    classifier = segment.train(image, labels, **QUICK)
    result = classifier.apply(image)
    assert classifier.classes == {1: "1", 300: "300"} and classifier.out_of_bag_accuracy > 0.9
    assert (result.shape, result.dtype) == (shape, "u2") and (result == truth).mean() > 0.95
    probabilities = classifier.apply(image, probabilities=True)
    assert (np.array([1, 300])[probabilities.argmax(0)] == result).all()


def test_channels_may_be_anywhere(tmp_path):
    image, truth, labels = scene(20, 24)
    colours = np.stack([image * 0, image, image * 0], -1)
    segment.train([colours, colours], [labels, labels * 0], **QUICK).save(tmp_path / "model")
    classifier = segment.load(tmp_path / "model")
    result = classifier.apply(colours)
    assert (result == truth).mean() > 0.95
    assert (classifier.apply(colours.transpose(2, 0, 1)) == result).all()
    assert (classifier.apply(colours.transpose(1, 2, 0), axes="XCY") == result.T).all()


def test_bad_arrays_are_refused():
    image, _, labels = scene(20, 24)
    for arguments, words in [
        ((image, labels[1:]), "the labels are"),
        ((image, labels.clip(0, 1)), "needs two"),
        ((image, -labels), "whole number"),
        ((image * np.nan, labels), "NaN"),
        ((image[0], labels[0]), "axes"),
        ((image[:0], labels[:0]), "no pixels"),
        ((np.zeros([9, 9, 9]), np.ones([9, 9])), "give axes"),
        (([], []), "no image"),
    ]:
        with pytest.raises(InvalidArgumentError, match=words):
            segment.train(*arguments, **QUICK)
