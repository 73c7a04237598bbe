"""The filter core under every transform and pool.

A `Bank` describes filters along one axis, with their stride, dilation and borders. `filter_axes`
applies one bank along each of several axes.
"""

from wavejax.transforms.core.bank import (
    Bank,
    Filter,
    make_correlation_bank,
    make_correlation_matrix,
)
from wavejax.transforms.core.borders import BORDERS, Border, make_extension_matrix
from wavejax.transforms.core.eager import convert_dtype, jit_on_reuse, make_zeros
from wavejax.transforms.core.fusion import (
    apply_cpu_barrier,
    apply_optimization_barrier,
    is_large,
    is_narrow,
    scale_channels,
    should_sum_rows_first,
    stack_by_selection,
    sum_jointly,
)
from wavejax.transforms.core.indexing import (
    PaddedRows,
    gather_axis,
    pad_axis,
    pad_rows,
    replace_axis_size,
)
from wavejax.transforms.core.primitive import extend_axis, filter_axes, filter_axis, merge_subbands
from wavejax.transforms.core.sharding import unshard_axes

__all__ = [
    "BORDERS",
    "Bank",
    "Border",
    "Filter",
    "PaddedRows",
    "apply_cpu_barrier",
    "apply_optimization_barrier",
    "convert_dtype",
    "extend_axis",
    "filter_axes",
    "filter_axis",
    "gather_axis",
    "is_large",
    "is_narrow",
    "jit_on_reuse",
    "make_correlation_bank",
    "make_correlation_matrix",
    "make_extension_matrix",
    "make_zeros",
    "merge_subbands",
    "pad_axis",
    "pad_rows",
    "replace_axis_size",
    "scale_channels",
    "should_sum_rows_first",
    "stack_by_selection",
    "sum_jointly",
    "unshard_axes",
]
