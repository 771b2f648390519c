"""Controls and observes how decoding is split into Spark tasks."""

from pyspark.sql import functions as F

from semgen.commands.steps import decoding


def split_decoding(monkeypatch, users_per_task):
    """Lower both limits on the users of a task: the minimum alone keeps a small shop in one.

    Returns a list that receives, for each later decode, the number of tasks that produced lists.
    """
    for limit in ("_MIN_USERS_PER_TASK", "_MAX_USERS_PER_TASK"):
        monkeypatch.setattr(f"semgen.spark.udf.{limit}", users_per_task)
    task_counts, check_lists = [], decoding.check_lists

    def count_tasks_and_check_lists(context, checklist, lists, pool_sizes):
        # `lists` is the cached output of the decode UDF, with one partition for each task.
        task_counts.append(lists.select(F.spark_partition_id()).distinct().count())
        return check_lists(context, checklist, lists, pool_sizes)

    monkeypatch.setattr(decoding, "check_lists", count_tasks_and_check_lists)
    return task_counts
