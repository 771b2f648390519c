import dataclasses
import json
import subprocess
import sys

import pytest

from semgen.config import load_config
from semgen.config.pools import PoolConfig
from semgen.core.history_schema import encode_event
from semgen.core.models.properties import ModelProperties
from semgen.core.regen.spec import REGEN, RegenSettings
from semgen.errors import InputError
from semgen.redaction import redact_text

MINIMAL = "clicks: {source: shop.clicks}\nitems: {source: data/items.csv}\noutput: ./warehouse\n"


@pytest.fixture
def load(tmp_path):
    def load(*overrides, text=MINIMAL):
        (tmp_path / "semgen.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(tmp_path / "semgen.yaml", overrides)

    return load


def test_defaults_and_relative_paths(load, tmp_path):
    config = load()
    assert config.clicks.source == "shop.clicks"
    assert config.items.source == str(tmp_path / "data/items.csv")
    assert config.output.path == str(tmp_path / "warehouse")
    assert {name: (pool.k, pool.beam) for name, pool in config.pools.items()} == {
        "main": (100, 128)
    }
    assert load("output=s3a://bucket/pools").output.path == "s3a://bucket/pools"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_with_bom_and_crlf(load, encoding):
    assert load(text=MINIMAL.replace("\n", "\r\n").encode(encoding)) == load()


def test_overrides(load):
    config = load(
        "pcp.gamma=4",
        "pools.b.k=7",
        "spark.spark.ui.enabled=true",
        "clicks.where=event = 'click'",
        text=MINIMAL + "pools: {a: &shared {k: 5}, b: *shared}",
    )
    assert (config.pcp.gamma, config.pools["a"].k, config.pools["b"].k) == (4, 5, 7)
    assert (config.spark, config.clicks.where) == ({"spark.ui.enabled": "true"}, "event = 'click'")


def test_an_override_keeps_the_default_pool_and_free_text(load):
    config = load("pools.trial.where=tag = 'a #1'", "clicks.options.sep=|")
    assert list(config.pools) == ["main", "trial"]
    assert (config.pools["trial"].where, config.clicks.options) == ("tag = 'a #1'", {"sep": "|"})


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("pcp.gama=1", "pcp.gama is not a setting. The nearest is gamma"),
        ("pools.a.bean=1", "pools.a.bean is not a setting. The nearest is beam"),
        ("users={source: u, colums: {}}", "The nearest is columns"),
        ("pools.rerank.gama=1", "The nearest is gamma"),
        ("clicks.columns.userID=u", "The nearest is user_id"),
        ("lookback=3", "The nearest is lookback_days"),
        ("clicks.columns.weight=w", r"weight is not a setting. Choose from: user_id, item_id, ts"),
        ("items.columns.brand=b", "brand is not a setting. Choose from: item_id"),
        ("pcp.epochs=3", "epochs is not a setting. Choose from: gamma"),
        ("pools.a.k=10001", "pools.a.k.*10000"),
        ("pools.a.beam=10001", "pools.a.beam.*10000"),
        ("pools.a'b.k=1", "pools.a'b"),
        ("pools.a.strength=4", "pools.a: strength needs decoder: regen"),
        ("pools.a.decoder=null", "pools.a.decoder: .*'pcp' or 'regen'"),
        ("pcp.prior_mean=automatic", "pcp.prior_mean: .*'auto'"),
        ("pcp.gamma=.nan", "pcp.gamma"),
        ("pools.a.exclude_seen=purchase", r"exclude_seen: give auto, .*\[purchase\]\.$"),
        ("pools.a.exclude_seen=[]", "pools.a.exclude_seen: give auto"),
        ("clicks.events.view=-1", "clicks.events.view.*greater than or equal to 0"),
        ("clicks.events.view=.inf", "clicks.events.view.*finite"),
        ("timezone=Mars/Olympus", "timezone: not a time zone"),
        ("output={}", "output: give a directory"),
        ("clicks={}", "clicks.source is required"),
        ("pcp.gamma", "key.path=value"),
    ],
)
def test_errors_name_the_key(load, override, message):
    with pytest.raises(InputError, match=message):
        load(override)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "contains no settings"),
        (MINIMAL + "output: other\n", "line 4.*output is set twice"),
        (MINIMAL + "pcp: {", "line 4"),
        ("# é".encode("cp1252"), "Save it as UTF-8"),
        ("#" * 1_000_001, "over 1,000,000 bytes"),
    ],
    ids=["empty", "repeated key", "cut off", "cp1252", "huge"],
)
def test_invalid_files_are_rejected(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text=text)


def test_event_types_may_be_numbers_or_contain_dots(load):
    config = load("clicks.events={4: 0}", "clicks.events.cart.add=3", "pools.a.exclude_seen=[4]")
    assert config.clicks.event_weights == {encode_event("4"): 0, encode_event("cart.add"): 3}
    assert config.named_event_types == {"4": "pools.a.exclude_seen", "cart.add": "clicks.events"}


@pytest.mark.parametrize("model_choice", [False, True])
def test_only_auto_follows_the_models_choice_of_exclude_seen(model_choice):
    def resolve_setting(**keys):
        return (
            PoolConfig(**keys)
            .build_settings(ModelProperties(excludes_seen=model_choice))
            .exclude_seen
        )

    assert resolve_setting() is model_choice
    assert resolve_setting(exclude_seen=not model_choice) is not model_choice
    assert resolve_setting(exclude_seen=["purchase"]) == ("purchase",)


def test_the_stored_config_loads_again(load):
    config = load("pools.d={decoder: regen, gamma: null}")
    assert config.pools["d"].gamma == 0
    assert (
        type(config).model_validate(config.dump_redacted()).dump_redacted()
        == config.dump_redacted()
    )


def test_credentials_are_not_stored_or_shown(load):
    config = load(
        "mlflow.tracking_uri=postgresql://me:hunter2@db/mlflow",
        "clicks.source=s3a://id:hunter2/x@bucket/clicks",
        "items.source=abfss://box@acct.dfs.core.windows.net/items?sig=hunter2",
        "items.options.fs.azure.account.key=hunter2",
        "spark.spark.hadoop.fs.s3a.secret.key=hunter2",
        "spark.spark.driver.extraJavaOptions=-Dpassword=hunter2",
        "spark.spark.executorEnv.DB=hunter2",
        "spark.spark.driver.memory=4g",
    )
    stored = json.dumps(config.dump_redacted())
    assert "hunter2" not in stored
    assert all(part in stored for part in ("4g", "db/mlflow", "bucket/clicks", "box@acct"))
    assert redact_text("no access to https://hunter2@host/x") == "no access to https://***@host/x"


def test_a_secret_that_is_not_valid_yaml_is_not_echoed(tmp_path):
    (tmp_path / "semgen.yaml").write_text("spark: {password: *hunter2}")
    with pytest.raises(InputError, match="in quotes") as raised:
        load_config(tmp_path / "semgen.yaml")
    assert "hunter2" not in str(raised.value)


def test_pool_defaults_equal_the_decoder_settings():
    pool = PoolConfig(decoder="regen").model_dump()
    defaults = {key: pool[key] for key in ("beam", *REGEN.parameters)}
    assert defaults.items() <= dataclasses.asdict(RegenSettings()).items()


def test_one_error_lists_the_common_and_decoder_keys_of_a_pool(load):
    with pytest.raises(InputError, match=r"(?s)pools.a.k: .*pools.a.mmr: .*pools.a.bean is not"):
        load("pools.a={k: 0, mmr: -1, bean: 2}")


def test_config_is_importable_without_ruamel_yaml():
    code = "import sys; sys.modules.update(ruamel=None); import semgen.config"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_format_1_model_keeps_the_regen_defaults_that_it_had():
    def resolve(properties, changes=None, **keys):
        pool = PoolConfig.model_validate({"decoder": "regen", **keys}).apply_changes(changes or {})
        settings = pool.build_settings(properties)
        return settings.strength, settings.coverage_weight

    assert resolve(ModelProperties(orders_ties_by_item_id=False)) == (1, 0.25)
    assert resolve(ModelProperties()) == (4, 0.5)
    assert (
        resolve(ModelProperties(), strength=1)
        == resolve(ModelProperties(), {"strength": 1})
        == (1, 0.5)
    )
