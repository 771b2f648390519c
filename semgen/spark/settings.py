"""The Spark settings that semgen's results depend on, which no caller's session may change."""

import re

from semgen.spark.reader_settings import READER_SETTINGS

DEVICE_SETTING = "spark.semgen.device"  # recall.device, in a command's session
ARTIFACT_ISOLATION_SETTING = "spark.sql.artifact.isolation.enabled"
TASK_GPU_SETTING = "spark.task.resource.gpu.amount"

# Managed platforms have other defaults for some of these.
PINNED_SETTINGS = {
    "spark.sql.ansi.enabled": "true",
    "spark.sql.caseSensitive": "false",
    "spark.sql.timestampType": "TIMESTAMP_LTZ",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.sources.partitionOverwriteMode": "STATIC",
    # Spark Connect resolves a pinned version again for each plan, and Delta would refuse an old
    # one as soon as it is not the latest. A file that was vacuumed still fails the read.
    "spark.databricks.delta.vacuum.enforceTimeTravelWithinDeletedFileRetentionDuration": "false",
    **READER_SETTINGS,
}
# The settings whose names start like this are reset to Spark's defaults.
RESET_SETTINGS = re.compile(
    r"""spark\.sql\.(
        ansi\. | legacy\.(?!.*RebaseMode) | parser\. | function\. | decimalOperations\.
        | (group|order)By | storeAssignmentPolicy | mapKeyDedupPolicy | retainGroupColumns
        | datetime\. | readSideCharPadding | charAsVarchar | columnNameOfCorruptRecord
        | csv\. | json\. | sources\.partitionColumnTypeInference | files\.ignore
        | parquet\.(mergeSchema | inferTimestampNTZ | int96Timestamp | outputTimestampType)
        | execution\.(pandas\.(convert | struct | infer) | arrow\.useLargeVarTypes)
        | execution\.pyspark\.binaryAsBytes | pyspark\.(legacy\. | infer)
    ) | spark\.databricks\.delta\.(
        write\.txn | replaceWhere\. | history\.metricsEnabled | stalenessLimit
        # These would make the tables unreadable by simple readers, or their rows irreplaceable.
        | properties\.defaults\.(
            enableDeletionVectors | enableTypeWidening | columnMapping | checkpointPolicy
            | feature\. | min(Reader|Writer)Version | appendOnly
        )
    )""",
    re.VERBOSE,
)
PERFORMANCE_SETTINGS = {
    "spark.sql.ui.explainMode": "simple",  # the cheapest mode
    "spark.sql.inMemoryColumnarStorage.compressed": "false",  # several times faster
    "spark.sql.maxConcurrentOutputFileWriters": "2",  # avoids a sort by run_date
    # By default, an aggregation's fast hash map holds 65,000 keys: too few for the items.
    "spark.sql.codegen.aggregate.fastHashMap.capacityBit": "20",
    # A larger table from the driver is parallelized, instead of copied into each query plan.
    "spark.sql.execution.arrow.localRelationThreshold": "1m",
    # The rows of a window are already sorted for the aggregation that follows it.
    "spark.sql.execution.replaceHashWithSortAgg": "true",
    # Outside UTC, Delta would rebuild each snapshot to verify its statistics of times before 1883.
    "spark.databricks.delta.allFilesInCrc.verificationMode.forceOnNonUTC.enabled": "false",
}


def is_local_master(master: str) -> bool:
    """Return whether `master` runs the tasks in the driver's JVM, which local-cluster does not."""
    return re.match(r"local($|\[)", master) is not None
