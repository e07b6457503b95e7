"""Writes `recorded/`: a graph for each family of `cases.py`, with TensorFlow's results.

A case is an `XlaCallModule` node NAME/call, which reads the placeholders NAME/x0 and so on. The constants
NAME/x0/value are what to feed, and NAME/y0 what to expect. It needs `tensorflow` and `jax`.
Arguments name the families to write; the default is all.
"""

import sys
from pathlib import Path

import cases
import jax
import numpy as np
import tensorflow as tf
from jaxlib.mlir.dialects import stablehlo
from tensorflow.compiler.tf2xla.python import xla

FOLDER = Path(__file__).resolve().parent / "recorded"


def exported(case):
    flat = jax.jit(lambda *inputs: jax.tree.leaves(case.function(*inputs)))
    shapes = case.shapes if isinstance(case.shapes, list) else [case.shapes] * len(case.inputs)
    specs = jax.export.symbolic_args_specs(case.inputs, shapes)
    return jax.export.export(flat, platforms=case.platforms)(*specs)


def add(case):
    with jax.enable_x64(case.wide):
        program = exported(case)
        module, feeds = program.mlir_module_serialized, {}
        if case.version:
            module = stablehlo.serialize_portable_artifact_str(program.mlir_module(), case.version)
        for number, value in enumerate(case.inputs):
            name = f"{case.name}/x{number}"
            feeds[tf.compat.v1.placeholder(value.dtype, name=name)] = value
            tf.constant(value, name=f"{name}/value")
        results = program.out_avals
        outputs = xla.gen_xla_ops.xla_call_module(
            [list(feeds)[number] for number in program.module_kept_var_idx],
            version=program.calling_convention_version,
            module=module,
            Tout=[result.dtype for result in results],
            Sout=[[size if isinstance(size, int) else None for size in r.shape] for r in results],
            platforms=[platform.upper() for platform in case.platforms],
            disabled_checks=[] if "cpu" in case.platforms else ["platform"],
            use_shardy_partitioner=True,
            name=f"{case.name}/call",
        )
        # TensorFlow lacks the routines of LAPACK that JAX calls.
        if b"lapack_" in module:
            wanted = program.call(*case.inputs)
        else:
            with tf.compat.v1.Session() as session:
                wanted = session.run(outputs, feeds)
    for number, value in enumerate(wanted):
        tf.constant(np.asarray(value), name=f"{case.name}/y{number}")


def write(family, folder):
    cases.RANDOM.bit_generator.state = np.random.default_rng(0).bit_generator.state
    whole = tf.compat.v1.GraphDef()
    for case in family():
        with tf.Graph().as_default() as graph:
            add(case)
        whole.MergeFrom(graph.as_graph_def())
    (folder / f"{family.__name__}.pb").write_bytes(whole.SerializeToString(deterministic=True))


if __name__ == "__main__":
    # Locations would name the files of this machine.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    FOLDER.mkdir(exist_ok=True)
    for family in cases.FAMILIES:
        if family.__name__ in sys.argv or not sys.argv[1:]:
            write(family, FOLDER)
