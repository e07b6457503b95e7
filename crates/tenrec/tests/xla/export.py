"""Writes `exported/`, a SavedModel as users make it. It needs `tensorflow` and `jax`."""

import os
from pathlib import Path

import jax
import jax.numpy as jnp
import tensorflow as tf
from jax.experimental import jax2tf

os.chdir(Path(__file__).resolve().parent)
# Locations would name the files of this machine.
jax.config.update("jax_traceback_in_locations_limit", 0)


def predict(weights, x):
    return jax.nn.softmax(jnp.cumsum(x @ weights, axis=1))


module = tf.Module()
module.weights = tf.Variable([[1.0, 0.0], [0.0, 1.0]], name="weights")
converted = jax2tf.convert(predict, polymorphic_shapes=[None, "batch, _"])
module.serve = tf.function(
    lambda x: {"odds": converted(module.weights, x)}, [tf.TensorSpec([None, 2], name="x")]
)
tf.saved_model.save(module, "exported", signatures=module.serve)

Path("exported/fingerprint.pb").unlink()
