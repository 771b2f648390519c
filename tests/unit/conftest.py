import pytest


@pytest.fixture(scope="session")
def spark():
    pytest.fail("Unit tests run without a JVM. Move this test to tests/integration.")
