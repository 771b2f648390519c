"""Distributes a bundle to the executors, and loads it there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.json
from pyspark.sql import SparkSession

from semgen.adapters.given import load_stored, save_stored
from semgen.core.bundle_format import ITEM_IDS_FILE, BundleContents
from semgen.core.decoders import DECODERS
from semgen.core.search.spec import DecoderSpec
from semgen.spark.udf import distribute_artifact


@dataclass(frozen=True)
class BundleArtifact:
    """A bundle that Spark has distributed. Its `name` is a hash of its files."""

    name: str
    # A decoder that a program registers on the driver is not in the executors' registry.
    decoders: tuple[DecoderSpec, ...] = field(compare=False, repr=False)

    def load(self, directory: Path) -> BundleContents:
        """Read the bundle from `directory`, to which an executor has extracted it."""
        for spec in self.decoders:
            DECODERS.setdefault(spec.name, spec)
        return BundleContents.load(directory, load_stored)


def distribute_bundle(
    spark: SparkSession,
    contents: BundleContents,
    item_ids: Sequence[Any] = (),
    save_extras: Callable[[Path], None] | None = None,
) -> BundleArtifact:
    """Send `contents` and `item_ids` to the executors of `spark`.

    `save_extras` may write further files into the bundle's directory.
    """

    def save_files(directory: Path) -> None:
        contents.save(directory, item_ids, save_stored)
        if save_extras:
            save_extras(directory)

    decoders = {pool.decoder.name: pool.decoder for pool in contents.pools.values()}
    return BundleArtifact(distribute_artifact(spark, save_files), tuple(decoders.values()))


def read_item_ids(directory: Path, item_type: pa.DataType) -> pa.Array:
    """Parse the item IDs of the bundle in `directory` as `item_type`, without Python objects."""
    document = b'{"ids":%b}' % (directory / ITEM_IDS_FILE).read_bytes()
    table = pyarrow.json.read_json(
        pa.BufferReader(document),
        pyarrow.json.ReadOptions(block_size=len(document) + 1),
        pyarrow.json.ParseOptions(explicit_schema=pa.schema({"ids": pa.list_(item_type)})),
    )
    return table["ids"][0].values
