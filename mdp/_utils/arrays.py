"""The array type, the unit roundoff, and small NumPy helpers."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

UNIT_ROUNDOFF = 2.0**-53
"""The largest relative rounding error of one float64 operation."""


def frozen(array: Any, dtype: Any = None) -> Array:
    """Return a read-only, contiguous view of `array`, copying only to change dtype or layout."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def concatenate_ranges(firsts: Array, counts: Array) -> Array:
    """Concatenate `range(first, first + count)` for each first and count, without a Python loop."""
    return np.repeat(firsts - counts.cumsum() + counts, counts) + np.arange(counts.sum())


def sparse_rows(indptr: Array, columns: Array, entries: Array, n_columns: int) -> Any:
    """Return a SciPy CSR array that shares these arrays, whose indices must be 32-bit."""
    import scipy.sparse as sp

    parts = (entries, columns.view(np.int32), indptr.view(np.int32))
    return sp.csr_array(parts, shape=(indptr.size - 1, n_columns))
