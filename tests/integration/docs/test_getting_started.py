"""Executes the `semgen` commands of the README and the getting-started page, as they are written.

tests/system/test_documented_installs.py executes the `sh` blocks.
"""

import datetime as dt
import json
import re
import shlex
import subprocess

import pandas as pd
import yaml
from typer.testing import CliRunner

from semgen import api
from semgen.cli import build_app
from semgen.demo.shop import simulate_shop
from tests.support.shops import read_delta
from tests.support.walkthrough import GETTING_STARTED, README, list_steps

PAGE_TODAY = dt.date(2011, 9, 17)  # The crontab's commands run on the day after the page's last.
FAST_SETTINGS = {
    "tokenize": {"vectors": "clicks", "levels": 2, "codebook_size": 8},
    "train": {"max_steps": 10},
}


def write_tables(directory, today):
    """Write a simulated shop with the page's columns. It ends after `today`, which may pass."""
    shop = simulate_shop(today + dt.timedelta(days=2), items=150, users=150, days=45)
    events = ["cancel" if index % 50 == 0 else "purchase" for index in range(len(shop.clicks))]
    shop.clicks.assign(event=events).to_parquet(directory / "clicks.parquet")
    items = pd.DataFrame({"item_id": shop.items.item_id, "text": shop.items.title, "price": 2.5})
    items.to_parquet(directory / "items.parquet")


def merge_settings(settings, edit):
    if not (isinstance(settings, dict) and isinstance(edit, dict)):
        return edit
    return settings | {key: merge_settings(settings.get(key), edit[key]) for key in edit}


def edit_config(path, text):
    settings = merge_settings(yaml.safe_load(path.read_text()), yaml.safe_load(text))
    path.write_text(yaml.safe_dump(merge_settings(settings, FAST_SETTINGS)))


def shift_dates(command, offset):
    def shift_date(match):
        return str(dt.date.fromisoformat(match[0]) + offset)

    return re.sub(r"\d{4}-\d\d-\d\d", shift_date, command)


def capture_cron_arguments(script, home):
    """Run `script` as cron does, and return the arguments that it gives the page's executable."""
    executable = home / "semgen-env" / "bin" / "semgen"
    executable.parent.mkdir(parents=True, exist_ok=True)
    executable.write_text('#!/bin/sh\nprintf "%s\\n" "$@" >arguments\n')
    executable.chmod(0o755)
    (home / "arguments").unlink(missing_ok=True)
    subprocess.run(["/bin/sh", "-c", script], cwd=home, env={"PATH": "/usr/bin:/bin"}, check=True)
    return (home / "arguments").read_text().splitlines()


def invoke_cli(arguments):
    result = CliRunner().invoke(build_app(), arguments, catch_exceptions=False)
    assert result.exit_code == 0, (arguments, result.output)
    return result.stdout


def test_the_page_leads_from_two_tables_to_a_scheduled_job(spark, tmp_path, monkeypatch):
    # `start_session` would apply its own settings to the session that all tests share.
    monkeypatch.setattr(api, "start_configured_session", lambda *_, **__: spark)
    monkeypatch.setattr(api, "start_init_session", lambda *_: spark)
    directory, today = tmp_path / "shop", dt.datetime.now(dt.UTC).date()
    directory.mkdir()
    write_tables(directory, today)

    outputs = {}
    for step in list_steps(GETTING_STARTED) + list_steps(README):
        match step.language:
            case "yaml":
                edit_config(directory / "semgen.yaml", step.text)
            case "console":
                monkeypatch.chdir(directory)
                program, *arguments = shlex.split(shift_dates(step.text, today - PAGE_TODAY))
                assert program == "semgen"
                outputs[arguments[0]] = invoke_cli(arguments)
            case "crontab":
                monkeypatch.chdir(tmp_path)
                invoke_cli(capture_cron_arguments(step.text, tmp_path))

    for name in ("evaluation", "tuning", "monitoring"):
        assert "main" in (directory / name / "report.html").read_text()
    scored_dates = {row["run_date"] for row in json.loads(outputs["monitor"])["trends"]["main"]}
    assert scored_dates == {str(today - dt.timedelta(days=8))}
    runs = read_delta(directory / "warehouse" / "runs").sort_values("started_at")
    assert list(runs.command) == ["run"] * 3 + ["maintain"]
    assert set(runs.status) == {"succeeded"}
    assert read_delta(directory / "warehouse" / "candidates").run_date.max() >= today
