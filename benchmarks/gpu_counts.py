"""Compiles pools, transforms and layers for an H100, on a machine without one.

It reports kernels, memory traffic and scratch memory. These are counts and not times: nothing runs.
It also lowers each program for a TPU. It needs XLA's CUDA compiler, at the version of your JAX:

    pip install --no-deps jax-cuda13-pjrt==VERSION jax-cuda13-plugin==VERSION
"""

import functools
import itertools
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import topologies
from tabulate import tabulate

from benchmarks import pages, programs
from benchmarks.programs import Program

DEFAULT_WORK = "^(lwt2 db4|dtcwt|scatter|WTConv|Lifting)$"

_INSTRUCTION = re.compile(r"\s*(?:ROOT )?(%[\w.-]+) = (.*?) ([a-z][\w-]*)\(([^)]*)\)")
_FREE_OPERATIONS = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast")


class Counts(NamedTuple):
    """`traffic` is relative to the arguments' and results' bytes, and `scratch` to the input's."""

    work: str
    shape: str
    dtype: str
    kernels: int
    traffic: float
    scratch: float


@functools.cache
def get_h100_sharding() -> jax.sharding.Sharding:
    """Returns a device that can be compiled for, though nothing can run on it."""
    jax.devices()  # This loads the plugin.
    target = Path(__file__).with_name("h100.txtpb").read_text()
    topology = topologies.get_topology_desc(platform="cuda", topology="1x1x1", target_config=target)
    return jax.NamedSharding(jax.sharding.Mesh(topology.devices, "device"), jax.P())


def compile_program(program: Program) -> jax.stages.Compiled:
    """Compiles `program` for the H100. It must also lower for a TPU."""
    arguments = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=get_h100_sharding()),
        program.arguments,
    )
    traced = jax.jit(program.function).trace(*arguments)
    traced.lower(lowering_platforms=("tpu",))
    return traced.lower().compile()


def list_kernels(hlo: str) -> list[tuple[str, int]]:
    """Returns each kernel of a compiled program, with the bytes of its operands and results."""
    sizes, kernels = {}, []
    for line in hlo[hlo.index("\nENTRY ") :].splitlines():
        if match := _INSTRUCTION.match(line):
            name, result, operation, operands = match.groups()
            sizes[name] = _count_hlo_bytes(result)
            if operation not in _FREE_OPERATIONS:
                read = sum(sizes[operand] for operand in set(re.findall(r"%[\w.-]+", operands)))
                kernels.append((name, read + sizes[name]))
    return kernels


def _count_hlo_bytes(hlo_type: str) -> int:
    """Returns the size of an HLO type, such as `(f32[8,3]{1,0}, pred[8]{0})`."""
    return sum(
        int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", dimensions)))
        for bits, dimensions in re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", hlo_type)
    )


def count_kernels(program: Program, verbose: bool = False) -> Counts:
    """Compiles one program, and counts its kernels and their bytes."""
    compiled: Any = compile_program(program)  # Its reports are optional only on other backends.
    kernels, memory = list_kernels(compiled.as_text()), compiled.memory_analysis()
    min_bytes = programs.count_bytes((program.arguments, compiled.out_info))
    input_bytes = math.prod(program.shape) * jnp.dtype(program.dtype).itemsize
    for name, size in kernels if verbose else ():
        print(f"  {size / min_bytes:.2f} {name}")
    return Counts(
        *(program.work, pages.format_shape(program.shape), program.dtype, len(kernels)),
        round(sum(size for _, size in kernels) / min_bytes, 1),
        round(memory.temp_size_in_bytes / input_bytes, 1),
    )


def format_counts(counts: list[Counts]) -> str:
    """Returns one row for each work, with its highest traffic over the shapes for each dtype."""
    rows: dict[str, dict[str, Any]] = {}
    for work, _, dtype, _, traffic, _ in counts:
        row = rows.setdefault(work, {"Work": f"`{work}`"})
        row[dtype] = max(row.get(dtype, 0), float(traffic))
    return tabulate(list(rows.values()), "keys", "github", floatfmt=".1f")


def main() -> None:
    parser = programs.make_parser("benchmarks.gpu_counts", __doc__, DEFAULT_WORK)
    parser.add_argument("--verbose", action="store_true", help="print each kernel's traffic")
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    settings = programs.iterate_settings(options.work, options.shapes, options.dtypes)
    counts = []
    for program in itertools.starmap(programs.make_program, settings):
        counts.append(count_kernels(program, options.verbose))
        print(*counts[-1], sep="\t", flush=True)
    print(format_counts(counts))
    if options.write:
        rows = pages.update_table("gpu_counts.csv", Counts._fields, counts, key_length=3)
        pages.replace_section("gpu.md", "counts", format_counts([Counts(*row) for row in rows]))


if __name__ == "__main__":
    main()
