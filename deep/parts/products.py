"""Products of small matrices, in single precision.

At the sizes of our networks a BLAS spends much of its time preparing its operands. `multiply` reads
`a` where it lies, and keeps a tile of the result in registers (Goto and van de Geijn 2008).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, register_model

from mdp._utils.arrays import Array
from mdp._utils.kernels import kernel_with, lean_kernel, unsigned

# A tile has four rows of this many numbers, which take half of the processor's vector registers.
LANES = 64 if binding.get_host_cpu_features().get("avx512f") else 16
# On a larger `b` a BLAS does better, and can use several cores.
LARGEST = 2**15


@kernel_with(_nrt=True)  # It allocates, even where its caller is a lean kernel.
def multiply(a: Array, b: Array, bias: Array, out: Array) -> None:
    """out = a @ b + bias, where `bias` has one row or none. `a` or `b` may be a transposed view."""
    if b.shape[1] % LANES or b.size > LARGEST:
        np.dot(a, b, out)
        for row in range(len(out) if len(bias) else 0):
            for column in range(out.shape[1]):
                out[row, column] += bias[0, column]
        return
    if b.flags.c_contiguous and (b.shape[1] == LANES or len(a) < 8):
        for column in range(0, b.shape[1], LANES):
            _multiply_tiles(a, b, column, bias, out, column)
        return
    # Otherwise the columns for a tile are copied together, so that they stay in the fastest cache.
    spare = np.empty(len(b) * LANES + 16, np.float32)
    aligned = -np.int64(spare.ctypes.data) % 64 // 4
    panel = spare[aligned : aligned + len(b) * LANES].reshape(len(b), LANES)
    for column in range(0, b.shape[1], LANES):
        _copy_columns(b, column, panel)
        _multiply_tiles(a, panel, np.int64(0), bias, out, column)


@lean_kernel
def _copy_columns(b: Array, first: int, panel: Array) -> None:
    if b.strides[1] == b.itemsize:
        for k in range(len(b)):
            _store(panel, k, 0, _load(b, k, first))
        return
    for block in range(0, LANES, 8):  # Eight rows of a transposed matrix are read side by side.
        for k in range(len(b)):
            for offset in range(8):
                panel[k, unsigned(block + offset)] = b[k, unsigned(first + block + offset)]


@lean_kernel
def _multiply_tiles(a: Array, b: Array, source: Any, bias: Array, out: Array, column: int) -> None:
    """Fill `LANES` columns of `out`, from `column` on, with those of `b` from `source` on."""
    whole, start = len(a) - len(a) % 4, _load(bias, 0, column) if len(bias) else _zeros()
    for row in range(0, whole, 4):
        first = second = third = fourth = start
        for k in range(len(b)):
            vector = _load(b, k, source)
            first = _add_product(first, a[row, k], vector)
            second = _add_product(second, a[row + 1, k], vector)
            third = _add_product(third, a[row + 2, k], vector)
            fourth = _add_product(fourth, a[row + 3, k], vector)
        _store(out, row, column, first)
        _store(out, row + 1, column, second)
        _store(out, row + 2, column, third)
        _store(out, row + 3, column, fourth)
    for row in range(whole, len(a)):
        total = start
        for k in range(len(b)):
            total = _add_product(total, a[row, k], _load(b, k, source))
        _store(out, row, column, total)


# Numba has no type for a vector in registers, so the rest defines one, and four operations on it.
class _VectorType(types.Type):
    pass


_VECTOR, _IN_LLVM = _VectorType("Vector"), ir.VectorType(ir.FloatType(), LANES)
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _IN_LLVM))
_operation: Callable[[Any], Callable[..., Any]] = intrinsic


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Of the vector that starts at a matrix's row and column, which are the first arguments."""
    kind = signature.args[0]
    matrix = context.make_array(kind)(context, builder, arguments[0])
    entry = cgutils.get_item_pointer(context, builder, kind, matrix, arguments[1:3])
    return builder.bitcast(entry, _IN_LLVM.as_pointer())


@_operation
def _zeros(typing: Any) -> Any:
    return _VECTOR(), lambda *_: ir.Constant(_IN_LLVM, None)


@_operation
def _load(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _VECTOR(matrix, types.intp, types.intp), emit


@_operation
def _store(typing: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _address(context, builder, signature, arguments), align=4)

    return types.void(matrix, types.intp, types.intp, _VECTOR), emit


@_operation
def _add_product(typing: Any, total: Any, number: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, number, vector = arguments
        first = builder.insert_element(vector, number, ir.IntType(32)(0))
        repeated = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))
        fused = ("contract",)
        return builder.fadd(total, builder.fmul(repeated, vector, flags=fused), flags=fused)

    return _VECTOR(_VECTOR, types.float32, _VECTOR), emit
