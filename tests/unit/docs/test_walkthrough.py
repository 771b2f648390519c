"""The steps that the tests of the README and the getting-started page execute."""

import pytest

from tests.support.walkthrough import Step, list_steps
from tests.unit.docs.test_manual import write_page


def test_commands_and_edits_are_listed_in_order_without_their_output(tmp_path):
    text = """
```console
$ semgen train
Trained.
```
```yaml
timezone: UTC
```
```crontab
CONFIG=a.yaml
0 12 * * 0  semgen run --config $CONFIG
```
"""
    assert list_steps(write_page(tmp_path, text)) == [
        Step("console", "semgen train"),
        Step("yaml", "timezone: UTC\n"),
        Step("crontab", "CONFIG=a.yaml\nsemgen run --config $CONFIG"),
    ]


def test_a_block_that_no_test_would_execute_is_an_error(tmp_path):
    with pytest.raises(ValueError, match="'bash'"):
        list_steps(write_page(tmp_path, "```bash\nsemgen run\n```"))
