"""A Spark session that is too old is refused before any work."""

import pytest

from semgen import api
from semgen.errors import InputError
from semgen.spark.session import require_spark_version


@pytest.mark.parametrize("version", ["3.5.6", "4.1.2-amzn-0"])
def test_an_old_session_is_refused_with_both_versions(spark, tmp_path, monkeypatch, version):
    monkeypatch.setattr(spark, "version", version)
    monkeypatch.chdir(tmp_path)
    config = api.Config(clicks={"source": "a"}, items={"source": "b"}, output=tmp_path / "output")
    with pytest.raises(InputError, match=rf"requires Spark 4\.2 or newer.* runs Spark {version}"):
        api.run(spark, config)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("version", ["4.2.0", "4.10.1", "5.0.0-preview1"])
def test_newer_versions_are_accepted(version):
    assert require_spark_version(version) is None
