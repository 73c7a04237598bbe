"""Executes the MLIR of a Mosaic GPU kernel with NumPy, so that it can be tested without a GPU.

Every value is an array with one row for each thread. Out-of-bounds and misaligned accesses fail,
and so does an output element that is not written exactly once.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import arith
from jax.interpreters import mlir

from wavejax.transforms.core import interpreter, mosaic

ELEMENTWISE = {
    "arith.addf": np.add,
    "arith.addi": np.add,
    "arith.divui": np.floor_divide,
    "arith.mulf": np.multiply,
    "arith.muli": np.multiply,
    "arith.remui": np.mod,
    "arith.select": np.where,
    "arith.extf": np.float32,
    **dict.fromkeys(["arith.index_cast", "arith.index_castui", "arith.truncf"], np.asarray),
    "vector.broadcast": np.asarray,
}
PREDICATES = {
    ("arith.cmpi", arith.CmpIPredicate.ult): lambda x, y: (x >= 0) & (x < y),
    ("arith.cmpf", arith.CmpFPredicate.ONE): np.not_equal,
}


def apply_plan(*inputs, plan):
    with mlir.make_ir_context(), ir.Location.unknown():
        jaxpr = jax.make_jaxpr(lambda *inputs: mosaic.apply_plan(*inputs, plan=plan))(*inputs)
    [call] = [e for e in jaxpr.eqns if e.primitive.name == "jit" and e.params["name"] == "kernel"]
    interpreter.register_rule(call.params["jaxpr"].eqns[0].primitive, run_kernel)
    return list(map(jnp.asarray, interpreter.evaluate_jaxpr(jaxpr, *inputs)))


def run_kernel(*operands, module, out_types, **_):
    [launch] = [op for f in module.body for region in f.regions for block in region for op in block
                if op.operation.name == "gpu.launch"]  # fmt: skip
    block_count, block_size = (launch.operands[n].owner.value.value for n in (1, 4))
    block_index, thread_index = np.divmod(np.arange(block_count * block_size)[:, None], block_size)
    coordinates = {"block_id": block_index, "thread_id": thread_index, "block_dim": block_size}
    outputs = [np.zeros(output.shape, output.dtype) for output in out_types]
    write_counts = [np.zeros(output.shape, int) for output in out_types]
    buffers, values = [*operands, *outputs], {}

    def locate(op, reference, offset, value, active):
        number = reference.owner.attributes["mosaic_gpu.from_kernel_arg_idx"].value
        lane_count = value.type.shape[0] if isinstance(value.type, ir.VectorType) else 1
        offsets = np.where(active, values[offset], 0)
        assert (offsets >= 0).all()
        assert not (offsets % lane_count).any()
        return number, offsets + np.arange(lane_count)

    def run_block(block, active):
        for op in block:
            name, arguments = op.operation.name, [values.get(x) for x in op.operands]
            if name == "scf.if":
                run_block(op.regions[0].blocks[0], active & arguments[0])
            elif name == "vector.store":
                number, indices = locate(op, *op.operands[1:], op.operands[0], active)
                rows = active[:, 0]
                buffers[number][indices[rows]] = np.broadcast_to(arguments[0], indices.shape)[rows]
                np.add.at(write_counts[number - len(operands)], indices[rows], 1)
            elif name in ("vector.load", "memref.load"):
                number, indices = locate(op, *op.operands, op.result, active)
                values[op.result] = buffers[number][indices]
            elif name == "arith.constant":
                values[op.result] = op.value.value
            elif name in ("arith.cmpi", "arith.cmpf"):
                values[op.result] = PREDICATES[name, op.predicate.value](*arguments)
            elif name in ELEMENTWISE:
                values[op.result] = ELEMENTWISE[name](*arguments)
            elif (coordinate := name.removeprefix("gpu.")) in coordinates:
                is_x = str(op.dimension).endswith("x>")
                values[op.result] = coordinates[coordinate] if is_x else coordinate == "block_dim"

    with np.errstate(all="ignore"):
        run_block(launch.regions[0].blocks[0], np.ones_like(thread_index, bool))
    assert all((counts == 1).all() for counts in write_counts)
    return outputs
