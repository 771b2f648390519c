"""The JSON files of a stored external model: given.json, prompt.json and class.json."""

import json
import shutil
from pathlib import Path

import pytest

from semgen.adapters.given import load_stored, save_stored
from semgen.core.models.files import UnknownFormatError
from semgen.core.models.properties import ModelProperties
from tests.support.models import read_external_model, save_custom_module

RELEASED_MODEL = Path(__file__).parents[2] / "data/format-1-external/models/semgen-given"


@pytest.fixture
def stored_directory(tmp_path):
    return shutil.copytree(RELEASED_MODEL, tmp_path / "stored")


def test_hugging_face_manifests_are_written_as_in_format_1(tmp_path):
    save_stored(load_stored(RELEASED_MODEL), tmp_path)
    for name in ("given.json", "prompt.json", "probe.safetensors"):
        assert (tmp_path / name).read_bytes() == (RELEASED_MODEL / name).read_bytes()


def test_class_manifest_is_written_as_in_format_1(tmp_path):
    _, settings = save_custom_module(tmp_path)
    settings["arguments"] = {"size": 20, "depth": 4}
    save_stored(read_external_model(tmp_path, [[1, 2, 3, 4]], **settings), tmp_path / "stored")
    expected = {"arguments": {"depth": 4, "size": 20}, "name": settings["architecture"]}
    assert (tmp_path / "stored" / "class.json").read_text() == json.dumps(expected, indent=2)


def test_only_a_model_stored_by_release_0_1_0_orders_ties_by_item_id(tmp_path):
    _, settings = save_custom_module(tmp_path)
    save_stored(read_external_model(tmp_path, [[1, 2, 3, 4]], **settings), tmp_path / "stored")
    assert load_stored(tmp_path / "stored").properties == ModelProperties(
        orders_ties_by_item_id=False
    )
    assert load_stored(RELEASED_MODEL).properties == ModelProperties()


@pytest.mark.parametrize(
    "manifest",
    [
        {"format_version": 2, "renamed_keys": []},
        {"format_version": "2.0", "format": "huggingface", "history_length": 4},
        {"format_version": 1, "format": "onnx", "history_length": 4},
    ],
)
def test_later_format_is_rejected(stored_directory, manifest):
    (stored_directory / "given.json").write_text(json.dumps(manifest))
    with pytest.raises(UnknownFormatError, match="later version of semgen"):
        load_stored(stored_directory)


@pytest.mark.parametrize("name", ["given.json", "prompt.json"])
@pytest.mark.parametrize("text", ["", "{}", '{"format_version": 1}'])
def test_corrupt_manifest_is_not_reported_as_later_format(stored_directory, name, text):
    (stored_directory / name).write_text(text)
    with pytest.raises(ValueError, match=r"Expecting value|validation error") as raised:
        load_stored(stored_directory)
    assert not isinstance(raised.value, UnknownFormatError)
