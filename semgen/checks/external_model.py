"""The checks that `train` makes before it registers an external model."""

from collections.abc import Mapping

from semgen.errors import RefusedError

MIN_PROBABILITY_ON_CODES = 0.5
MIN_SID_PREFERENCE = 0.75  # halfway between chance and a model that knows every SID


def check_prompt_reproducible(encodings: Mapping[str, str], is_tokenizer_exact: bool) -> None:
    """Refuse unless the saved tokenizers' `encodings` of the prompt are equal and exact.

    `encodings` maps each tokenizer's description to the equivalent settings in token IDs.
    `is_tokenizer_exact` is false for a tokenizer that transformers had to convert.
    """
    if not is_tokenizer_exact:
        cause = "transformers converts this tokenizer, which can change its token IDs"
    elif len(set(encodings.values())) > 1:
        cause = "the encoding of model.prompt depends on the version of transformers"
    else:
        return
    lines = "".join(f"  {name}: {settings}\n" for name, settings in encodings.items())
    raise RefusedError(
        f"Check prompt_reproducible failed: {cause}, so the prompt can't be shown to match "
        f"training.\n{lines}Set model.prompt and model.separator to the token IDs that the "
        "training code gives, or accept the first line with `--override prompt_reproducible`."
    )


def check_model_predicts_sids(probability_on_codes: float, sid_preference: float | None) -> None:
    """Refuse a low `probability_on_codes`, or a `sid_preference` that is near chance.

    `sid_preference` is None if it was not measured.
    """
    if not probability_on_codes >= MIN_PROBABILITY_ON_CODES:
        cause = (
            f"probability_on_codes={probability_on_codes:.3f} is below {MIN_PROBABILITY_ON_CODES}"
            ", so the model expects other tokens where a SID's codes belong"
        )
        remedy = "Set model.tokens, model.prompt and model.separator to those of training"
    elif sid_preference is not None and sid_preference < MIN_SID_PREFERENCE:
        cause = (
            f"the model prefers an item's SID to a random combination of codes in "
            f"{sid_preference:.0%} of pairs, below {MIN_SID_PREFERENCE:.0%}, so model.tokens may "
            "map the codes to the wrong tokens"
        )
        remedy = (
            "Tokens that were added in lexicographic order are not consecutive: save the tokenizer "
            "in the model's directory, and set model.tokens to the tokens' names. Check the SIDs"
        )
    else:
        return
    raise RefusedError(
        f"Check model_predicts_sids failed: {cause}.\n{remedy}. To register the model as it is, "
        "use `--override model_predicts_sids`."
    )
