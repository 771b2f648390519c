import dataclasses
import datetime as dt
import json
from pathlib import Path
from types import SimpleNamespace

from semgen import api, display
from semgen.cli import summaries
from semgen.cli.output import print_result
from semgen.training.promotion import ChampionComparison

DATE = dt.date(2026, 3, 31)


def test_a_run_is_summarized_with_its_failures(capsys):
    record = api.RunRecord("id", DATE, "run", "{}", dt.datetime.now(dt.UTC), status="partial")
    record.add_clicks(12_000, {"null_key": 3, "unknown_item": 0})
    record.add_model("semgen", 4)
    record.add_table_version("candidates", 7)
    record.add_failed_pool("sale", "It has no item.")
    record.add_timing("total", 75)
    record.row_counts |= {"candidates.main": 1500, "item_candidates.similar": 40, "kept.main": 9}
    record.checks |= {"lists_valid": True, "lists_full": False}
    record.overridden_checks.append("lists_full")
    summaries.print_run(record)
    assert capsys.readouterr().out.splitlines() == [
        "run for 2026-03-31 finished in 1:15.",
        "  clicks   12,000 used, 3 dropped as null_key",
        "  pools    main: 1,500 lists",
        "           similar: 40 lists",
        "  failed   sale",
        "  tables   candidates",
        "  models   semgen v4",
        "  checks   1 passed; failed: lists_full (overridden)",
        "  warnings Optional pool sale failed, and keeps its previous lists: It has no item.",
    ]
    display.print_json(record)
    assert "config" not in json.loads(capsys.readouterr().out)


def test_a_dry_run_is_summarized_in_readable_units(capsys):
    seconds = {"decode": 3000, "total": 3700}
    summaries.print_dry_run(api.DryRun(DATE, {}, {}, {}, 10, 2, seconds, {"total": 12_800_000}))
    text = capsys.readouterr().out
    assert "about 1:01:40" in text
    assert "about 12.8 MB" in text


def test_a_text_command_prints_json_only_on_request(capsys):
    result = api.InitResult(Path("shop.yaml"), {}, {})
    print_result(result, display.print_init_result, as_json=False, is_text_when_piped=True)
    assert capsys.readouterr().out.startswith("Wrote shop.yaml\n")
    print_result(result, display.print_init_result, as_json=True, is_text_when_piped=True)
    assert json.loads(capsys.readouterr().out)["config"] == "shop.yaml"


def test_an_explanation_shows_titles_the_latest_clicks_and_the_traced_item(capsys):
    explanation = SimpleNamespace(
        user_id="u",
        pool="main",
        model_version=1,
        s_niche=0.5,
        s_niche_percentile=None,
        alpha=0.25,
        history=[*range(20), "\x1b[2J"],
        item_ids=list(range(100, 130)),
        scores=[-float(rank) for rank in range(30)],
        item_id=120,
        levels=[],
        sentence="The item is number 21.",
        titles={"19": "[b]Kettle", "18": "18", "100": "Teapot", "120": "Tray"},
    )
    display.explanation(explanation)
    lines = capsys.readouterr().out.splitlines()
    assert lines[3:7] == [
        "History, latest first (10 of 21 clicks):",
        "   [2J",
        "  19  [b]Kettle",
        "  18",
    ]
    assert lines[15:17] == [
        "List, by rank and score (11 of 30 items):",
        "    1   -0.000  100  Teapot",
    ]
    assert lines[-4:] == ["   21  -20.000  120  Tray", "", "Item 120  Tray", explanation.sentence]


def test_the_explanation_of_a_seed_item_has_its_title_and_no_user_statistics(capsys):
    values = {"user_id": None, "pool": "similar", "model_version": 1, "alpha": 0.25, "levels": []}
    values |= {"history": [7], "item_ids": [8], "scores": [-1.0], "item_id": 8, "sentence": ""}
    titles = {"7": "Kettle"}
    display.explanation(
        api.Explanation(**values, s_niche=0.5, s_niche_percentile=None, titles=titles)
    )
    assert capsys.readouterr().out.splitlines()[:4] == [
        "Seed 7  Kettle in pool similar, model version 1",
        "α 0.2500",
        "",
        "List, by rank and score (1 of 1 items):",
    ]


def test_training_names_the_champion_that_a_new_version_lost_to(capsys):
    values = dict.fromkeys(field.name for field in dataclasses.fields(api.TrainResult))
    values |= {"model_name": "semgen", "model_version": 3, "is_champion": False, "verdicts": {}}
    values |= {
        "steps": 1200,
        "seconds": 90,
        "stopped_by": "early stopping",
        "objective": "next_days",
    }
    values |= {"validation_ndcg_at_100": 0.1, "contest": ChampionComparison(2, 500, 0.2, 0.15)}
    external = api.RegistrationResult("semgen-given", 1, True, "2026-03-24", 20, 0.95, [4, 1], "id")
    summaries.print_training({"masked": api.TrainResult(**values), "autoregressive": external})
    lines = capsys.readouterr().out.splitlines()
    assert lines[:4] == [
        "Version 3 of model semgen is registered, but not the champion.",
        "  training next_days, 1,200 steps in 1:30, ended by early stopping",
        "  accuracy validation NDCG@100 0.1000",
        "           0.1500 against 0.2000 for version 2, on the same targets",
    ]
    assert "Version 1 of model semgen-given is the champion." in lines
    assert "  prompt   [4, 1]" in lines


def test_tokenization_and_erasure_leave_out_zero_counts(capsys):
    summaries.print_tokenization(api.TokenizeResult(1, "text", [8, 8], True, 2000, 3, "id", 0, 0))
    now = dt.datetime.now(dt.UTC)
    deleted_rows = {"candidates": 4, "user_alpha": 0}
    summaries.print_erasure(api.Erasure("id", 1, deleted_rows, [], now, now, "Erased.", []))
    assert capsys.readouterr().out.splitlines() == [
        "Fitted version 1 of the codebooks: 8 × 8, from text.",
        "  items    2,000 given a SID, 3 without a SID",
        "Erased.",
        "  deleted  4 from candidates",
    ]
