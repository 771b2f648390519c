"""Maps each code of a SID to its token ID, by the tokens' names or by `model.tokens` offsets."""

import re

from torch import Tensor

from semgen.config.model import DEFAULT_TOKENS, ExternalModelConfig, format_token_pattern
from semgen.config.values import MAX_CODEBOOK_SIZE
from semgen.errors import InputError

NO_TOKEN = -1

CodeTokens = list[list[int]]  # by level, then by code: its token ID, or `NO_TOKEN`


def find_named_tokens(
    settings: ExternalModelConfig, sids: Tensor, vocabulary: dict[str, int]
) -> CodeTokens:
    """Look up the names of `settings.tokens` in `vocabulary`; each code of `sids` needs one."""
    patterns = [settings.get_token_pattern(level) for level in range(sids.shape[1])]
    codes = [_find_level_tokens(pattern, vocabulary) for pattern in patterns]
    remedy = f"Check model.tokens: the tokenizer was searched for {patterns}"
    _require_code_tokens(codes, sids, remedy)
    return codes


def list_consecutive_tokens(
    settings: ExternalModelConfig, sids: Tensor, vocabulary_size: int
) -> CodeTokens:
    """Count from each offset of `settings.tokens` to the next, within `vocabulary_size`.

    Each code of `sids` needs a token.
    """
    offsets = [int(token) for token in settings.tokens]
    gaps = [
        min((other - offset for other in offsets if other > offset), default=0)
        for offset in offsets
    ]
    default_size = max(*gaps, int(sids.max()) + 1)
    codes = [
        list(range(offset, min(offset + (gap or default_size), vocabulary_size)))
        for offset, gap in zip(offsets, gaps, strict=True)
    ]
    _require_code_tokens(codes, sids, "Check model.tokens, the ID of code 0 at each level")
    return codes


def verify_token_names(codes: CodeTokens, sids: Tensor, added_tokens: dict[str, int]) -> bool:
    """Return whether the names of `added_tokens` confirm `codes`, for every level of `sids`.

    Raises `InputError` if they contradict it, as when the tokens were added in lexicographic
    order.
    """
    is_confirmed = True
    for level, tokens in enumerate(codes):
        token_by_code = {code: tokens[code] for code in sids[:, level].unique().tolist()}
        namings = _list_namings(level, token_by_code, added_tokens)
        conflicts = [_find_conflict(token_by_code, names, added_tokens) for names in namings]
        if conflicts and all(conflicts):
            raise InputError(
                f"model.tokens contradicts the tokenizer's added tokens at level {level} (from "
                f'0): {conflicts[0]}.\nSet model.tokens to the names, such as "{DEFAULT_TOKENS}". '
                "model.prompt and model.separator can remain token IDs."
            )
        is_confirmed &= bool(namings)
    return is_confirmed


def _list_namings(
    level: int, token_by_code: dict[int, int], added_tokens: dict[str, int]
) -> list[dict[int, str]]:
    """Return each plausible name of the codes: the default, or a token's with one number varied."""
    default_pattern = format_token_pattern(DEFAULT_TOKENS, level)
    if _find_level_tokens(default_pattern, added_tokens):
        return [{code: default_pattern.format(code=code) for code in token_by_code}]
    name_by_token = {token: name for name, token in added_tokens.items()}
    for first_code, token in token_by_code.items():
        name = name_by_token.get(token, "")
        if numbers := list(re.finditer("[0-9]+", name)):
            return [
                {
                    code: _replace_number(number, int(number[0]) + code - first_code)
                    for code in token_by_code
                }
                for number in numbers
            ]
    return []


def _replace_number(number: re.Match[str], value: int) -> str:
    width = len(number[0]) if number[0].startswith("0") else 1
    return f"{number.string[: number.start()]}{value:0{width}}{number.string[number.end() :]}"


def _find_conflict(
    token_by_code: dict[int, int], names: dict[int, str], added_tokens: dict[str, int]
) -> str | None:
    for code, token in token_by_code.items():
        if (actual := added_tokens.get(names[code], "not among them")) != token:
            return f"it maps code {code} to token ID {token}, and {names[code]} is {actual}"
    return None


def _find_level_tokens(pattern: str, vocabulary: dict[str, int]) -> list[int]:
    """Return the token of each code whose name in `vocabulary` matches `pattern`."""
    regex = re.compile("(0|[1-9][0-9]*)".join(map(re.escape, pattern.split("{code}"))))
    matches = filter(None, map(regex.fullmatch, vocabulary))
    token_by_code = {int(match[1]): vocabulary[match[0]] for match in matches}
    size = min(max(token_by_code, default=-1) + 1, MAX_CODEBOOK_SIZE)
    return [token_by_code.get(code, NO_TOKEN) for code in range(size)]


def _require_code_tokens(codes: CodeTokens, sids: Tensor, remedy: str) -> None:
    for level, (tokens, used_codes) in enumerate(zip(codes, sids.T, strict=True)):
        for code in used_codes.unique().tolist():
            if code >= len(tokens) or tokens[code] == NO_TOKEN:
                raise InputError(
                    f"The items use code {code} at level {level} (from 0), and the model has no "
                    f"token for it.\n{remedy}. The items need the SIDs that the model was "
                    "trained on."
                )
