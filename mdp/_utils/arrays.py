"""The array type, the unit roundoff, and small NumPy helpers."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

UNIT_ROUNDOFF = 2.0**-53
"""The greatest relative error of one float64 operation."""


def frozen(array: Any, dtype: Any = None) -> Array:
    """A read-only, contiguous view of `array`; a copy only if its type or order requires one."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def concatenate_ranges(firsts: Array, counts: Array) -> Array:
    """The ranges of these lengths from these numbers, one after another."""
    return np.repeat(firsts - counts.cumsum() + counts, counts) + np.arange(counts.sum())


def sparse_rows(indptr: Array, columns: Array, entries: Array, n_columns: int) -> Any:
    """A SciPy CSR array over 32-bit indices, without copying them."""
    import scipy.sparse as sp

    parts = (entries, columns.view(np.int32), indptr.view(np.int32))
    return sp.csr_array(parts, shape=(indptr.size - 1, n_columns))
