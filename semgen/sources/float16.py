"""Parquet's 16-bit floats, which Spark can read only as bytes."""

from pyspark.sql import Column
from pyspark.sql import functions as F


def decode_float16(value: Column) -> Column:
    """Convert `value`, the two little-endian bytes of an IEEE 754 half, to a float.

    Spark has no such function, and a Python UDF can't be applied to the elements of an array.
    """
    swapped_bits = F.conv(F.hex(value), 16, 10).cast("int")
    # The lambda binds the bits, which Spark would otherwise parse again at each use.
    return F.transform(F.array(swapped_bits), _convert_swapped_bits)[0]


def _convert_swapped_bits(bits: Column) -> Column:
    sign = 1 - F.shiftright(bits.bitwiseAND(0x80), 6)
    exponent = F.shiftright(bits.bitwiseAND(0x7C), 2)
    fraction = F.shiftleft(bits.bitwiseAND(3), 8) + F.shiftright(bits, 8)
    magnitude = (
        F.when(exponent == 0, fraction * 2.0**-24)
        .when(exponent < 31, (fraction + 1024) * F.pow(2.0, exponent - 25))
        .when(fraction == 0, float("inf"))
        .otherwise(float("nan"))
    )
    return (sign * magnitude).cast("float")
