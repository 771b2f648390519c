"""MLflow registries that need no Spark: SQLite, or a real server behind a proxy that can fail."""

import datetime as dt
import http.client
import shutil
import sys
import tempfile
import threading
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import torch
import yaml
from mlflow import MlflowClient

from semgen import api
from semgen.core.ragged import Ragged
from semgen.registry.cache import ModelCache
from semgen.registry.model import Model
from semgen.registry.resolution import ModelRequest, resolve_serving_model
from semgen.registry.tracking import Tracker
from semgen.registry.versions import ModelRegistry
from semgen.run_date import RunDate
from semgen.training.promotion import Champion
from semgen.training.sample import SampledUsers, TrainingSample
from tests.support.servers import find_free_port, is_listening, start_process, wait_until

RELEASED_MODELS = Path(__file__).parents[1] / "data" / "format-1" / "models"
RUN_DATE = RunDate(dt.date(2026, 3, 31), "UTC")


@cache
def read_empty_database():
    """Copying a database is faster than running MLflow's migrations in each test."""
    with tempfile.TemporaryDirectory() as directory:
        MlflowClient(f"sqlite:///{directory}/mlflow.db").search_experiments()
        return Path(directory, "mlflow.db").read_bytes()


def write_config(directory, output="tables", **mlflow_settings):
    directory.mkdir(exist_ok=True)
    sources = {"clicks": {"source": "clicks.csv"}, "items": {"source": "items.csv"}}
    file = directory / "semgen.yaml"
    file.write_text(yaml.safe_dump(sources | {"output": output, "mlflow": mlflow_settings}))
    return api.load_config(file)


def create_sqlite_config(directory, **mlflow_settings):
    config = write_config(directory, **mlflow_settings)
    (directory / "mlflow.db").write_bytes(read_empty_database())
    return config


def load_released_model():
    return Model.load(RELEASED_MODELS / "semgen")


def open_registry(config):
    return ModelRegistry(Tracker(config), config.mlflow.model_name)


def register_model(config, offset_days=0):
    """Register and promote a model whose cutoff is `offset_days` after RUN_DATE's."""
    registry = open_registry(config)
    with Tracker(config).track_run("train", "test") as run:
        version = registry.register(load_released_model(), run, RUN_DATE.add_days(offset_days), "")
    registry.promote(version)
    return version


def register_released_model(config):
    """Register a champion as release 0.1.0 did: a run's artifacts, without digests."""
    tracker, name = Tracker(config), config.mlflow.model_name
    with tracker.track_run("train", "test") as run:
        source = run.log_directory(RELEASED_MODELS / "semgen", "model")
    tracker.client.create_registered_model(name)
    tags = {"cutoff": RUN_DATE.cutoff.isoformat(), "sample_digest": ""}
    tracker.client.create_model_version(name, source, run.id, tags)
    tracker.client.set_registered_model_alias(name, "champion", "1")
    return open_registry(config).find_champion()


def serve_model(config, offset_days=0):
    name = config.mlflow.model_name
    request = ModelRequest(name, RUN_DATE.add_days(offset_days))
    return resolve_serving_model(lambda: Tracker(config, False), request, ModelCache(config, name))


def find_champion(config):
    """Return the champion as `train` loads it, for a sample of the released model's items."""
    model, zeros = load_released_model(), torch.zeros(1, dtype=torch.long)
    users = SampledUsers(Ragged.from_lists([[0, 1]]), zeros, zeros, zeros.bool(), 1.0)
    sample = TrainingSample(model.item_ids, model.features.sids, users, None)
    return Champion.find(Tracker(config), ModelRequest(config.mlflow.model_name, RUN_DATE), sample)


def copy_released_codebooks(directory):
    return shutil.copytree(RELEASED_MODELS / "codebooks", directory / "codebooks")


class FailingProxy(ThreadingHTTPServer):
    """Forwards to `upstream_port`, but answers with `status` if the path has `failing_path`."""

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), _ProxyHandler)
        self.upstream_port, self.uri = upstream_port, f"http://127.0.0.1:{self.server_port}"
        self.failing_path = self.status = self.body = None

    @contextmanager
    def fail_requests(self, status, path="/", body=b"failure"):
        """A `status` of None closes the connection without a response."""
        self.failing_path, self.status, self.body = path, status, body
        try:
            yield
        finally:
            self.failing_path = None


class _ProxyHandler(BaseHTTPRequestHandler):
    def forward_request(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if proxy.failing_path and proxy.failing_path in self.path:
            status, content = proxy.status, proxy.body
        else:
            connection = http.client.HTTPConnection("127.0.0.1", proxy.upstream_port)
            connection.request(self.command, self.path, body, dict(self.headers))
            response = connection.getresponse()
            status, content = response.status, response.read()
            connection.close()
        if status:
            self.send_response(status)
            self.send_header("Content-Length", len(content))
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = forward_request

    def log_message(self, *arguments):
        pass


@contextmanager
def start_proxied_server(directory):
    """Yield a `FailingProxy` of an MLflow server that keeps its data in `directory`."""
    (directory / "mlflow.db").write_bytes(read_empty_database())
    port = find_free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}"]
    command += ["--workers=1", f"--backend-store-uri=sqlite:///{directory}/mlflow.db"]
    command += [f"--artifacts-destination={directory}/artifacts"]
    log = directory / "server.log"
    with (
        start_process(command, log, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false") as process,
        FailingProxy(port) as proxy,
    ):
        wait_until(lambda: is_listening(port), process)
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
