"""The terminal summaries of the results that are printed as JSON when stdout is piped."""

from collections.abc import Mapping
from typing import Any

from rich.filesize import decimal as format_bytes

from semgen import api
from semgen.display import describe_checks, print_details
from semgen.progress import format_duration

# Of a pool's key in `row_counts`. Importing the tables' names would load Spark for `--help`.
_POOL_PREFIXES = ("candidates.", "item_candidates.")


def print_checks(outcomes: Mapping[str, bool]) -> None:
    """Print the `outcomes` of `api.check`, which returns a failed check only if overridden."""
    print(f"The sources are ready. Checks: {describe_checks(outcomes, overridden=outcomes)}.")


def print_run(record: api.RunRecord) -> None:
    """Print what the command of `record` read and wrote, and its warnings."""
    duration = format_duration(record.timings["total"])
    print(f"{record.command} for {record.run_date} finished in {duration}.")
    print_details(
        {
            "clicks": _describe_clicks(record.row_counts, record.dropped_rows),
            "pools": _describe_pools(record.row_counts),
            "failed": ", ".join(record.failed_pools),
            "tables": ", ".join(sorted(record.output_versions)),
            "models": _describe_models(record.model_versions),
            "checks": describe_checks(record.checks, record.overridden_checks),
            "warnings": "\n".join(record.warnings),
        }
    )


def print_dry_run(result: api.DryRun) -> None:
    """Print the counts and estimates of `result`."""
    print(f"A run for {result.run_date} can start. Nothing was written.")
    seconds = result.estimated_seconds
    print_details(
        {
            "clicks": _describe_clicks(result.row_counts, result.dropped_rows),
            "pools": _describe_pools(result.row_counts),
            "models": _describe_models(result.model_versions),
            "time": f"about {format_duration(seconds['total'])}, without Spark's start and the "
            f"commits; {format_duration(seconds['decode'])} of it is decoding",
            "size": f"about {format_bytes(result.estimated_bytes['total'])}",
        }
    )


def print_training(results: Mapping[str, api.TrainResult | api.RegistrationResult]) -> None:
    """Print the version that each of `results` registered, and whether it serves."""
    for result in results.values():
        role = "is the champion" if result.is_champion else "is registered, but not the champion"
        print(f"Version {result.model_version} of model {result.model_name} {role}.")
        if isinstance(result, api.TrainResult):
            print_details(_describe_training(result))
        else:
            print_details(_describe_registration(result))


def print_tokenization(result: api.TokenizeResult) -> None:
    """Print the codebooks of `result`, and how many items got a SID."""
    action = "Fitted" if result.fitted else "Used"
    sizes = " × ".join(map(str, result.codebook_sizes))
    print(f"{action} version {result.version} of the codebooks: {sizes}, from {result.made_from}.")
    counts = {
        "with a provisional SID": result.items_provisional,
        "whose provisional SID was replaced": result.items_replaced,
        "without a SID": result.items_without_sid,
    }
    parts = [f"{count:,} {text}" for text, count in counts.items() if count]
    print_details({"items": ", ".join([f"{result.items_added:,} given a SID", *parts])})


def print_erasure(result: api.Erasure) -> None:
    """Print the rows that `result` deleted, and when their files are removed."""
    print(result.sentence)
    rows = (f"{count:,} from {table}" for table, count in result.deleted_rows.items() if count)
    print_details({"deleted": ", ".join(rows) or "no rows", "warnings": "\n".join(result.warnings)})


def print_loaded_tables(result: Any) -> None:
    """Print the `result` of `api.load_amazon` or `api.load_letter`."""
    print(f"Wrote {result.clicks:,} clicks and {result.items:,} items to {result.folder}.")


def _describe_clicks(row_counts: Mapping[str, int], dropped_rows: Mapping[str, int]) -> str:
    if "clicks" not in row_counts:
        return ""
    dropped = [f"{count:,} dropped as {reason}" for reason, count in dropped_rows.items() if count]
    return ", ".join([f"{row_counts['clicks']:,} used", *dropped])


def _describe_pools(row_counts: Mapping[str, int]) -> str:
    return "\n".join(
        f"{key.partition('.')[2]}: {count:,} {'list' if count == 1 else 'lists'}"
        for key, count in row_counts.items()
        if key.startswith(_POOL_PREFIXES)
    )


def _describe_models(versions: Mapping[str, int]) -> str:
    return ", ".join(f"{name} v{version}" for name, version in versions.items())


def _describe_training(result: api.TrainResult) -> dict[str, str]:
    score = f"validation NDCG@100 {result.validation_ndcg_at_100:.4f}"
    if contest := result.contest:
        score += (
            f"\n{contest.new_ndcg_at_100:.4f} against {contest.champion_ndcg_at_100:.4f} for "
            f"version {contest.champion_version}, on the same targets"
        )
    return {
        "training": f"{result.objective}, {result.steps:,} steps in "
        f"{format_duration(result.seconds)}, ended by {result.stopped_by}",
        "accuracy": score,
        "seen": f"exclude_seen: auto {'leaves out' if result.exclude_seen else 'lists'} seen items",
        "pools": "\n".join(verdict.sentence for verdict in result.verdicts.values()),
    }


def _describe_registration(result: api.RegistrationResult) -> dict[str, str]:
    return {
        "cutoff": result.cutoff,
        "history": f"{result.history_length} clicks",
        "codes": f"{result.probability_on_codes:.1%} of the probability is on the SIDs' tokens",
        "prompt": str(result.example_prompt or ""),
    }
