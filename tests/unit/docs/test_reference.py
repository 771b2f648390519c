"""The generated references."""

import re

from semgen import api
from semgen.checks.registry import CHECKS
from semgen.config.loading import validate_config
from semgen.core.decoders import DECODERS
from semgen.warehouse.tables import TABLES
from tools.reference.pages import DIRECTORY, render_pages
from tools.reference.settings import ANY_NAME, collect_settings, iterate_settings

SETTINGS = dict(iterate_settings(collect_settings()))


def test_the_committed_references_are_current():
    committed = {page.name: page.read_text(encoding="utf-8") for page in DIRECTORY.iterdir()}
    assert committed == render_pages(), "Run `./do docs`."


def test_every_setting_check_and_table_is_described_in_sentences():
    descriptions = {key: setting.description for key, setting in SETTINGS.items()}
    del descriptions[f"pools.{ANY_NAME}"]
    for spec in DECODERS.values():
        descriptions |= {key: value.description for key, value in spec.parameters.items()}
    descriptions |= {spec.name: spec.failure for spec in CHECKS}
    descriptions |= {f"table {name}": spec.description for name, spec in TABLES.items()}
    sentences = re.compile(r"(semgen|[A-Z`]).* .*\.")
    assert [key for key, text in descriptions.items() if not sentences.fullmatch(text)] == []


def test_the_reference_has_every_key_of_a_dumped_config(tmp_path):
    def list_keys(value, prefix):
        children = value.items() if isinstance(value, dict) else ()
        return [prefix, *(key for name, x in children for key in list_keys(x, f"{prefix}.{name}"))]

    sources = {name: {"source": name} for name in ("clicks", "items", "users", "model")}
    keys = set()
    for decoder in DECODERS:
        settings = sources | {"output": "out", "pools": {ANY_NAME: {"decoder": decoder}}}
        for section, value in validate_config(settings, tmp_path).model_dump().items():
            keys.update(list_keys(value, section))
    omitted_by_default = {f"pools.{ANY_NAME}.{key}" for key in ("match", "max_per", "seed")}
    assert keys | omitted_by_default == SETTINGS.keys()


def test_a_setting_shows_its_default_and_limits():
    rho, k = SETTINGS["pcp.rho"], SETTINGS[f"pools.{ANY_NAME}.k"]
    assert (rho.default, rho.values) == ("`2`", "number > 0, ≤ 100")
    assert (k.default, k.values) == ("`100`; regen: `10`", "integer ≥ 1, ≤ 10,000")
    assert SETTINGS["clicks.source"].default == "required"


def test_the_api_reference_has_every_function_and_nested_result():
    page = render_pages()["api.md"]
    assert [name for name in api.__all__ if not re.search(rf"[`# ]api\.{name}[`\n]", page)] == []
    assert "\nstatus(spark: SparkSession, config: ConfigLike, *, limit: int = 10) -> Status" in page
    assert "### Verdict\n" in page  # It is only a field of other results.
    assert "\nratio: float | None  # None if baseline_recall is 0\n" in page


def test_options_checks_and_columns_each_have_a_row():
    pages = render_pages()
    assert "\n| `--config FILE` | `semgen.yaml` | " in pages["cli.md"]
    assert "\n| `--dry-run` |  | " in pages["cli.md"]
    assert "\n| `INTER` | required | " in pages["cli.md"].partition("## semgen load letter")[2]
    assert re.search(r"\n\| `inputs_readable` \| .* \| 2 \| No \|\n", pages["checks.md"])
    assert re.search(r"\n\| `lists_full` \| .* \| 3 \| Yes \|\n", pages["checks.md"])
    assert "\n| `item_ids` | The items, best first |\n" in pages["tables.md"]
