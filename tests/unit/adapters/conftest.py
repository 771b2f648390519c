from tests.unit.core.conftest import device  # noqa: F401
