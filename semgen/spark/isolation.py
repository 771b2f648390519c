"""Clones a Spark session, so that one command's settings reach no other user of the session."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from pyspark.sql import SparkSession
from pyspark.sql.utils import is_remote

from semgen.spark.settings import ARTIFACT_ISOLATION_SETTING


@contextmanager
def open_session_clone(spark: SparkSession, settings: Mapping[str, str]) -> Iterator[SparkSession]:
    """Yield a copy of `spark`, with its settings, temporary views and functions, and `settings`."""
    # The first use of a session's catalog binds Delta's catalog to the active session.
    with activate_session(spark):
        catalog = spark.catalog.currentCatalog()
    open_clone = _clone_connect_session if is_remote() else _clone_classic_session
    with open_clone(spark) as clone, activate_session(clone):
        for key, value in settings.items():
            clone.conf.set(key, value)
        if clone.catalog.currentCatalog() != catalog:  # Spark need not copy `USE`.
            clone.catalog.setCurrentCatalog(catalog)
            if schema := spark.catalog.currentDatabase():
                clone.catalog.setCurrentDatabase(schema)
        yield clone


@contextmanager
def activate_session(spark: SparkSession) -> Iterator[None]:
    """Make `spark` the JVM's active session in this thread: Delta and the parser read that one."""
    if is_remote():  # The server activates the session of each request.
        yield
        return
    jvm: Any = spark._jvm
    sessions = SparkSession._get_j_spark_session_class(jvm)
    previous = sessions.getActiveSession()
    sessions.setActiveSession(spark._jsparkSession)
    try:
        yield
    finally:
        if previous.isDefined():
            sessions.setActiveSession(previous.get())
        else:
            sessions.clearActiveSession()


def add_session_file(spark: SparkSession, path: str) -> None:
    """Send the file at `path`, which must outlive the application, to the executors of `spark`."""
    if is_remote() or spark.conf.get(ARTIFACT_ISOLATION_SETTING) == "true":
        spark.addArtifacts(path, file=True)
    else:  # `addArtifacts` would give every later task a copy that is deleted with the clone.
        spark.sparkContext.addFile(path)


@contextmanager
def _clone_classic_session(spark: SparkSession) -> Iterator[SparkSession]:
    # The constructor would rebind `RDD.toDF`, for the whole process, to the clone.
    clone = copy.copy(spark)
    clone._jsparkSession = spark._jsparkSession.cloneSession()
    for name in list(vars(clone)):
        if isinstance(getattr(SparkSession, name, None), cached_property):
            delattr(clone, name)
    yield clone


@contextmanager
def _clone_connect_session(spark: Any) -> Iterator[SparkSession]:
    clone = spark.cloneSession()
    for tag in spark.getTags():
        clone.addTag(tag)
    try:
        yield clone
    finally:  # `stop` would also end a server that the caller's session has started locally.
        clone.client.release_session()
        clone.client.close()
