"""The links, config keys and commands of every page."""

import pytest

from tests.support.manual import ROOT, find_broken_links, find_invalid_commands, find_unknown_keys

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize(
    "find_errors", [find_broken_links, find_unknown_keys, find_invalid_commands]
)
def test_no_page_has_an_error(find_errors):
    errors = {str(page.relative_to(ROOT)): find_errors(page) for page in PAGES}
    assert {page: found for page, found in errors.items() if found} == {}


def write_page(directory, text, name="page.md"):
    (directory / name).write_text(text, encoding="utf-8")
    return directory / name


def test_missing_files_anchors_and_images_are_found(tmp_path):
    write_page(tmp_path, "# The `item_sids` table, α\n# Twice\n# Twice", "other.md")
    valid = (
        "[a](other.md#the-item_sids-table-α) [b](other.md#twice-1) [c](#top) [d](https://x.test)"
    )
    invalid = '[a](gone.md) [b](other.md#twice-2) [c](#gone) ![d](gone.png) <img src="gone.svg">'
    page = write_page(tmp_path, f"# Top\n\n{valid} `[e](code.md)`\n\n{invalid}")
    expected = ["gone.md", "other.md#twice-2", "#gone", "gone.png", "gone.svg"]
    assert find_broken_links(page) == expected


def test_unknown_keys_are_found_in_text_yaml_and_options(tmp_path):
    text = """
`pcp.gamma=2`, `pools.*.mmr`, `spark.log.level`, `exclude_seen: auto` and `items.parquet` are valid.
`pcp.gama`, `pcp.gamma.x` and `excludes_seen: auto` are not.

```yaml
output: {schema: a.b}
pools: {mine: {strength: 1, boosts: {bid: 2}, width: 3}}
```

```sh
semgen run --set train.seed=1 --set trian.seed=1
```
"""
    expected = ["excludes_seen", "pcp.gama", "pcp.gamma.x", "pools.mine.width", "trian.seed"]
    assert find_unknown_keys(write_page(tmp_path, text)) == expected


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        ("```sh\nsemgen run --dry-run  # semgen checks it\n```", True),
        ("```sh\nsemgen evaluate [--split next-days|leave-one-out] > out.txt\n```", True),
        ("```console\n$ semgen status | head\nsemgen says so\n```", True),
        ("`semgen explain`, `semgen load`", True),
        ("```sh\nsemgen load amazon\n```", False),
        ("```sh\ncd x && .venv/bin/semgen run \\\n  --dryrun\n```", False),
        ("```sh\nspark-submit jobs/submit.py rerun\n```", False),
        ("```sh\nsemgen evaluate [--split next-days|random]\n```", False),
        ("```console\n$ semgen status --limit 0\n```", False),
        ("`semgen run --set pcp.gamma 2`", False),
        ("`semgen load netflix`", False),
    ],
)
def test_commands_are_parsed_by_the_cli(tmp_path, text, is_valid):
    assert (find_invalid_commands(write_page(tmp_path, text)) == []) == is_valid
