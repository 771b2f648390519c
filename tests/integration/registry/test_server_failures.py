"""Which failures of a real MLflow server are outages, and what each command then does."""

import shutil
import socket
from types import SimpleNamespace

import pytest
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import OperationalError

from semgen.errors import InputError
from semgen.registry.failures import CorruptArtifactError, OutageError, is_outage
from semgen.registry.ownership import create_shop_suffix, require_write_access
from semgen.registry.tracking import Tracker
from tests.support.registries import (
    find_champion,
    open_registry,
    register_model,
    serve_model,
    start_proxied_server,
    write_config,
)

WEIGHTS = "model.safetensors"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("server")
    with pytest.MonkeyPatch.context() as patch, start_proxied_server(directory) as proxy:
        patch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        patch.setenv("no_proxy", "127.0.0.1")
        yield SimpleNamespace(proxy=proxy, directory=directory)


@pytest.fixture
def settings(server, tmp_path):
    name = tmp_path.name
    return {"tracking_uri": server.proxy.uri, "model_name": name, "experiment": name}


@pytest.fixture
def config(settings, tmp_path):
    """A config whose version 1 is the champion, and is cached."""
    config = write_config(tmp_path, **settings)
    register_model(config)
    assert not serve_model(config).is_from_cache
    return config


def test_only_connection_errors_and_5xx_fall_back_to_the_cache(server, config):
    for path in ("/", "registered-models", WEIGHTS):
        for status in (None, 500, 501, 502, 503, 504):
            with server.proxy.fail_requests(status, path):
                assert serve_model(config).is_from_cache, (path, status)
        for status in (400, 401, 403, 404, 405, 429):
            for body in (b"failure", b'{"message": "failure"}'):
                with (
                    server.proxy.fail_requests(status, path, body),
                    pytest.raises(InputError) as raised,
                ):
                    serve_model(config)
                assert raised.value.exit_code == 2, (path, status, body)


def test_the_cache_serves_only_the_selected_version_and_for_a_limited_time(server, config):
    with server.proxy.fail_requests(503):
        assert serve_model(config, offset_days=7).is_from_cache
        with pytest.raises(OutageError, match=r"no copy of .* mlflow\.max_outage_days=7") as raised:
            serve_model(config, offset_days=8)
    assert raised.value.exit_code == 1
    register_model(config, offset_days=1)
    with server.proxy.fail_requests(503, WEIGHTS), pytest.raises(OutageError, match="no copy"):
        serve_model(config, offset_days=1)

    # The alias is moved back, and only an earlier date is run before the outage.
    assert serve_model(config, offset_days=2).version.number == 2
    Tracker(config).client.set_registered_model_alias(config.mlflow.model_name, "champion", "1")
    serve_model(config)
    with server.proxy.fail_requests(503):
        assert serve_model(config, offset_days=3).version.number == 1


def test_train_stops_unless_the_champion_is_loaded_or_is_lost(server, config):
    assert find_champion(config).version.number == 1
    for status in (None, 503, 403):
        for path in (WEIGHTS, "registered-models", "model-versions/get"):
            with server.proxy.fail_requests(status, path), pytest.raises(InputError):
                find_champion(config)

    source = open_registry(config).find_champion().source
    directory = server.directory / "artifacts" / source.removeprefix("mlflow-artifacts:/")
    for delete_files in ((directory / WEIGHTS).unlink, lambda: shutil.rmtree(directory)):
        delete_files()
        assert find_champion(config) is None
        with pytest.raises(CorruptArtifactError, match="is missing"):
            serve_model(config)


def test_a_second_shop_cannot_take_the_alias(config, settings, tmp_path):
    other_config = write_config(tmp_path / "other", **settings)
    for command in (serve_model, register_model):
        with pytest.raises(InputError, match=r"belongs to the shop.*\n.*mlflow\.model_name"):
            command(other_config)
    assert serve_model(config).version.number == 1
    reader_config = write_config(tmp_path / "other", model_owner=config.output.path, **settings)
    assert serve_model(reader_config).version.number == 1

    moved_config = write_config(tmp_path / "moved", shop=config.output.path, **settings)
    assert register_model(moved_config, offset_days=1) == open_registry(config).find_champion()


def test_a_shop_is_identified_by_the_suffix_in_its_output(settings, tmp_path):
    def start_training(name):
        config = write_config(tmp_path / name, **settings)
        create_shop_suffix(Tracker(config))
        require_write_access(Tracker(config), config.mlflow.model_name)
        return config

    register_model(start_training("shop"))
    start_training("shop")
    shutil.copytree(tmp_path / "shop", tmp_path / "copy")
    with pytest.raises(InputError, match="belongs to the shop"):
        start_training("copy")
    (tmp_path / "link").symlink_to(tmp_path / "shop")
    start_training("link")

    (tmp_path / "shop").rename(tmp_path / "moved")
    with pytest.raises(InputError, match="belongs to the shop"):
        start_training("shop")  # This is another container's output, at the owner's path.
    config = start_training("moved")
    assert register_model(config) == serve_model(config).version


def test_a_server_that_never_answers_times_out(config, settings, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:  # It accepts no connection.
        uri = f"http://127.0.0.1:{listener.getsockname()[1]}"
        silent_settings = settings | {"tracking_uri": uri, "connect_timeout_seconds": 0.2}
        silent_config = write_config(tmp_path, **silent_settings)
        assert serve_model(silent_config).is_from_cache
        with pytest.raises(OutageError, match=r"connect_timeout_seconds=0\.2"):
            Tracker(silent_config)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ('connection to server at "db", port 5432 failed: Connection refused', True),
        ("(2003, \"Can't connect to MySQL server on 'db'\")", True),
        ('connection to server at "db", port 5432 failed: No route to host', True),
        ("connection failed: FATAL:  the database system is starting up", True),
        ("FATAL:  the database system is shutting down", True),
        ("FATAL:  sorry, too many clients already", True),
        ("connection timeout expired", True),
        ("(2013, 'Lost connection to MySQL server during query')", True),
        ("(2006, 'MySQL server has gone away')", True),
        ("database is locked", True),
        ('FATAL:  database "mlflow" does not exist', False),
        ('connection to server at "db" failed: FATAL: password authentication failed', False),
        ("no such table: experiments", False),
    ],
)
def test_database_errors_are_classified(message, expected):
    assert is_outage(OperationalError(None, None, Exception(message))) == expected


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("503", True),
        ("ServiceUnavailable", True),
        ("InternalError", True),
        ("SlowDown", True),
        ("AccessDenied", False),
        ("NoSuchBucket", False),
    ],
)
def test_s3_errors_are_classified(code, expected):
    message = f"An error occurred ({code}) when calling the GetObject operation"
    assert is_outage(MlflowException(message)) == expected
