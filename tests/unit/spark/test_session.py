from semgen.spark.session import _build_local_settings, _inspect_java


def test_the_heap_is_a_quarter_of_the_memory_that_java_may_use(monkeypatch):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-XX:MaxRAM=3g")  # as a container's limit does
    assert _build_local_settings(_inspect_java())["spark.driver.memory"] == "768m"
