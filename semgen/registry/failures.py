"""Classifies MLflow's errors: an outage, a missing or corrupt file, or any other failure."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

from mlflow.exceptions import ERROR_CODE_TO_HTTP_STATUS, MlflowException, RestException

from semgen.core.file_digests import CorruptFileError
from semgen.errors import InputError, SemgenError
from semgen.redaction import redact_text

# MLflow keeps only the text of the errors of its HTTP, database and object store clients. It gives
# them all the code INTERNAL_ERROR, as it does a 4xx response that it can't parse.
_OUTAGE_PATTERNS = (
    # HTTP clients
    r"too many 5\d\d error responses|\b5\d\d Server Error|error code 5\d\d !=",
    # Sockets and DNS
    r"connection (refused|reset|aborted|broken|(was|has been) closed)|closed the connection",
    r"timed out|(connect|read) timeout|timeout expired|broken pipe",
    r"no route to host|(network|host) is (unreachable|down)",
    r"failed to (establish|resolve)|(could not|can't) (connect|translate host name)",
    r"failure in name resolution|name or service not known",
    # PostgreSQL
    r"database system is|terminating connection|SSL SYSCALL error",
    r"too many clients|remaining connection slots",
    # MySQL, SQL Server and SQLite
    r"lost connection to|server has gone away|too many connections|shutdown in progress",
    r"communication link failure|database (table )?is locked",
    # S3, Azure Blob Storage and Google Cloud Storage
    r"occurred \((5\d\d|ServiceUnavailable|InternalError|SlowDown|RequestTimeout)\)",
    r"ErrorCode:(ServerBusy|InternalError|OperationTimedOut)|\b5\d\d (GET|POST|PUT) https?:",
)
_OUTAGE_TEXT = re.compile("|".join(_OUTAGE_PATTERNS), re.IGNORECASE)
# torch and safetensors report these as a `RuntimeError`, or as an `OSError` without an errno.
_EXHAUSTED_RESOURCE_TEXT = re.compile(
    r"out of memory|allocate memory|not enough memory|bad_alloc|too many open files", re.IGNORECASE
)
_NOT_FOUND_TEXT = re.compile(r"\b404 Client Error|occurred \(404\)|No such (file|artifact)")
_MAX_REASON_LENGTH = 400


class OutageError(InputError):
    """MLflow or its artifact store can't be reached, or answers with a 5xx status."""

    exit_code = 1  # Schedulers don't retry exit code 2.


class MissingModelError(InputError):
    """The registry has no version of a model."""


class CorruptArtifactError(InputError):
    """The stored files of a model or of codebooks are missing or unreadable."""


class ArtifactLoadError(InputError):
    """This process failed to load stored files that are not known to be corrupt."""

    exit_code = 1


def is_outage(error: Exception) -> bool:
    """Return whether `error`, from MLflow, is a connection error, a timeout or a 5xx response."""
    if isinstance(error, RestException):
        return ERROR_CODE_TO_HTTP_STATUS.get(error.json.get("error_code"), 0) >= 500
    return bool(_OUTAGE_TEXT.search(str(error)))


def is_not_found(error: Exception) -> bool:
    """Return whether `error`, from MLflow, says that an entity or a file doesn't exist."""
    if isinstance(error, MlflowException) and error.error_code == "RESOURCE_DOES_NOT_EXIST":
        return True
    return bool(_NOT_FOUND_TEXT.search(str(error))) and not is_outage(error)


def summarize_error(error: Exception) -> str:
    """Return the message of `error` on one line, shortened and without credentials."""
    text = " ".join(redact_text(str(error) or type(error).__name__).split())
    half = _MAX_REASON_LENGTH // 2
    return text if len(text) <= _MAX_REASON_LENGTH else f"{text[:half]} … {text[-half:]}"


def convert_mlflow_error(error: Exception, subject: str) -> InputError:
    """Return the `OutageError` or plain `InputError` for `error`, from a call to `subject`."""
    cause = f"Can't use {subject}: {summarize_error(error)}"
    if is_outage(error):
        return OutageError(
            f"{cause}\nCheck mlflow.tracking_uri, and run again once MLflow responds."
        )
    return InputError(f"{cause}\nCheck the mlflow settings, and the job's permissions.")


@contextmanager
def translate_mlflow_errors(subject: str = "MLflow") -> Iterator[None]:
    """Apply `convert_mlflow_error` to an error of the block, which calls `subject`."""
    try:
        yield
    except SemgenError:
        raise
    except Exception as error:  # Each of MLflow's stores has its own error types.
        raise convert_mlflow_error(error, subject) from None  # It may quote credentials.


@contextmanager
def translate_artifact_errors(subject: str, remedy: str, *, has_digests: bool) -> Iterator[None]:
    """Convert a failure to load `subject` to a `CorruptArtifactError` or an `ArtifactLoadError`.

    `remedy` is for corrupt files. If `subject` `has_digests`, only they can show corruption.
    """
    try:
        yield
    except SemgenError:
        raise
    except Exception as error:
        cause = f"Can't load {subject}: {summarize_error(error)}"
        # Without digests, a corrupt file can fail any parser, in any way.
        if isinstance(error, CorruptFileError) or not (has_digests or _is_host_failure(error)):
            raise CorruptArtifactError(f"{cause}\n{remedy}") from error
        raise ArtifactLoadError(
            f"{cause}\nCheck the driver's memory, TMPDIR and installed packages, and run again."
        ) from error


def _is_host_failure(error: Exception) -> bool:
    """Return whether `error` is caused by this host's resources or packages, not by a file."""
    if isinstance(error, OSError) and error.errno not in (None, errno.ENOENT):
        return True
    return isinstance(error, MemoryError | ImportError) or bool(
        _EXHAUSTED_RESOURCE_TEXT.search(str(error))
    )
