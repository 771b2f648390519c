"""Building blocks of the CPU kernels. Each loop is written so that LLVM vectorizes it."""

import zlib
from collections.abc import Callable
from functools import cache
from inspect import getsource
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray
from torch import Tensor

from semgen.core.search.item_bits import count_members_before

type Array = NDArray[Any]

to_int64 = cast(Callable[[Any], int], np.int64)  # In a kernel, `int` keeps a narrower type.
LANES = 8  # A buffer of logits has room for this many more.
LOWEST = np.float32(-3e38)
FLOATS_PER_LINE = 16  # of the cache
SCORE_BUCKETS, _BUCKETS_PER_NAT = 64, 6
_FAST_MATH = {"nnan", "nsz", "reassoc", "contract"}  # Infinities must stay valid.
_LOG2_E = np.float32(1.4426950408889634)
# 2^f on [-0.5, 0.5] to a relative error of 1e-7, from the highest power of f down.
_C6, _C5, _C4, _C3, _C2, _C1 = np.array(
    [1.535336188e-4, 1.339887440e-3, 9.618437357e-3, 5.550332471e-2, 0.2402264791, 0.6931472028],
    np.float32,
)


def to_array(tensor: Tensor | None, dtype: type | None = None, dimensions: int = 1) -> Array:
    """Return `tensor` as a contiguous array, converted to `dtype` if that is given.

    None gives an empty array, by default of float32, so that a kernel is compiled only once.
    """
    if tensor is None:
        return np.empty((0,) * dimensions, dtype or np.float32)
    if tensor.dtype == torch.bfloat16:  # NumPy has no such type.
        tensor = tensor.float()
    return np.ascontiguousarray(tensor.detach().numpy(), dtype)


@cache
def _compute_source_checksum() -> int:
    return zlib.crc32(Path(__file__).read_bytes() + getsource(count_members_before).encode())


def _compute_cache_key(namespace: dict[str, Any]) -> int:
    """Hash what a kernel inlines from other files: this module, and constants of its `namespace`.

    The field order of a named tuple is such a constant.
    """
    constants = {
        name: getattr(value, "_fields", value)
        for name, value in namespace.items()
        if isinstance(value, int | float | np.number) or hasattr(value, "_fields")
    }
    return zlib.crc32(repr(constants).encode(), _compute_source_checksum())


def compile_kernel[F: Callable[..., Any]](function: F, *, is_exact: bool = True) -> F:
    """Compile `function`, which allocates nothing, so that its arrays need no reference counts."""
    # Numba checks only the file of `function`, and names its cache files after `__qualname__`.
    function.__qualname__ += f"_{_compute_cache_key(function.__globals__):x}"
    options: dict[str, Any] = {
        "fastmath": not is_exact and _FAST_MATH,
        "error_model": "numpy",
        "forceinline": True,
        "_nrt": False,
    }
    try:
        return cast(F, numba.njit(function, cache=True, **options))
    except RuntimeError:  # No directory is writable, so each process compiles it.
        return cast(F, numba.njit(function, **options))


def compile_reordered[F: Callable[..., Any]](function: F) -> F:
    """As `compile_kernel`, and lets LLVM reorder the arithmetic of `function`."""
    return compile_kernel(function, is_exact=False)


count_before = compile_kernel(count_members_before)


def _define_prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to load `array.flat[index]` into the cache. An invalid `index` does no harm."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, arguments[1:]), cgutils.voidptr_t)
        options = [cgutils.int32_t(value) for value in (0, 3, 1)]  # a read, to keep, of data
        function_type = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, *options])

    return numba.void(array, numba.int64), generate_code


prefetch = cast(Callable[[Array, int], None], intrinsic(_define_prefetch))


@compile_kernel
def _flip_negative(bits: np.int32) -> np.int32:
    """Map the `bits` of a float to an integer of the same order, or back."""
    return np.int32(bits ^ (bits >> 31 & 0x7FFFFFFF))


@compile_reordered
def compute_softmax_terms(z: Array, count: int) -> tuple[np.float32, np.float32]:
    """Return the maximum of `z[:count]`, and the log of the sum of exp(z − maximum)."""
    for index in range(LANES):
        z[np.uint32(count + index)] = LOWEST
    padded_count = (count + LANES - 1) // LANES * LANES
    max_key = np.int32(-(2**31))
    for index in range(padded_count):  # LLVM vectorizes the maximum of integers only.
        max_key = max(max_key, _flip_negative(np.float32(z[index]).view(np.int32)))
    maximum, total = np.int32(_flip_negative(max_key)).view(np.float32), np.float32(0)
    for index in range(padded_count):
        x = (z[index] - maximum) * _LOG2_E
        x = x if x > np.float32(-100) else np.float32(-100)
        exponent = np.rint(x)
        f = x - exponent
        power = np.float32(1) + f * (_C1 + f * (_C2 + f * (_C3 + f * (_C4 + f * (_C5 + f * _C6)))))
        total += power * np.int32((np.int32(exponent) + 127) << 23).view(np.float32)
    return maximum, np.log(total)


@compile_reordered
def add_scaled(z: Array, values: Array, scale: np.float32) -> Any:
    """Add `scale` · `values` to `z`, and return the sum of `z` before."""
    total = np.float32(0)
    for index in range(len(values)):
        total += z[index]
        z[index] += scale * values[index]
    return total


@compile_reordered
def multiply_rows(matrix: Array, rows: Array, vector: Array, output: Array) -> None:
    """Write `matrix[rows] @ vector` to `output`, which has room for 3 more values."""
    last = len(rows) - 1
    for index in range(0, len(rows), 4):  # Four rows share each load of `vector`.
        a, b = matrix[rows[index]], matrix[rows[min(index + 1, last)]]
        c, d = matrix[rows[min(index + 2, last)]], matrix[rows[min(index + 3, last)]]
        sum_a = sum_b = sum_c = sum_d = np.float32(0)
        for column in range(len(vector)):
            sum_a += a[column] * vector[column]
            sum_b += b[column] * vector[column]
            sum_c += c[column] * vector[column]
            sum_d += d[column] * vector[column]
        output[index], output[index + 1] = sum_a, sum_b
        output[index + 2], output[index + 3] = sum_c, sum_d


@compile_kernel
def find_lower_bound(values: Array, start: int, end: int, value: int) -> int:
    """Return the first index from `start` to `end` at which sorted `values` reach `value`."""
    length = end - start
    while length > 0:
        half = length >> 1
        start += (length - half) * (values[np.uint64(start + half)] < value)
        length = half
    return start


@compile_kernel
def pack_key(score: np.float32, node: int) -> int:
    """Return the key that `compute_sort_keys` gives."""
    return to_int64(np.float32(abs(score)).view(np.int32)) << 32 | node


@compile_kernel
def unpack_score(key: int) -> np.float32:
    """Return the score in a result of `pack_key`."""
    return np.float32(0) - np.int32(key >> 32).view(np.float32)


@compile_kernel
def compute_bucket(gap: np.float32) -> int:
    """Return the bucket, below `SCORE_BUCKETS`, of a score that is `gap` below the best."""
    scaled = gap * np.float32(_BUCKETS_PER_NAT)
    return to_int64(scaled) if 0 <= scaled < SCORE_BUCKETS else SCORE_BUCKETS - 1


@compile_kernel
def select_nth_key(keys: Array, count: int, n: int) -> int:
    """Return the `n`-th lowest of the distinct `keys[:count]`, from 0, and reorder them."""
    low, high = 0, count - 1
    while low < high:
        middle = (low + high) >> 1
        a, b, c = keys[low], keys[middle], keys[high]
        pivot = max(min(a, b), min(max(a, b), c))
        keys[low if pivot == a else middle if pivot == b else high], keys[high] = c, pivot
        boundary = np.uint64(low)
        for index in range(np.uint64(low), np.uint64(high)):  # Has no branch to mispredict.
            key = keys[index]
            keys[index], keys[boundary] = keys[boundary], key
            boundary += np.uint64(key < pivot)
        keys[high], keys[boundary] = keys[boundary], pivot
        if to_int64(boundary) == n:
            break
        if to_int64(boundary) < n:
            low = to_int64(boundary) + 1
        else:
            high = to_int64(boundary) - 1
    return keys[n]


@compile_kernel
def sort_by_bucket(buckets: Array, bucket_count: int, counts: Array, order: Array) -> None:
    """Write to `order` the indices that stably sort `buckets`, which are below `bucket_count`."""
    for bucket in range(bucket_count + 1):
        counts[bucket] = 0
    for index in range(len(buckets)):
        counts[np.uint32(buckets[index] + 1)] += 1
    for bucket in range(bucket_count):
        counts[bucket + 1] += counts[bucket]
    for index in range(len(buckets)):
        key = np.uint32(buckets[index])
        order[np.uint32(counts[key])] = index
        counts[key] += 1
