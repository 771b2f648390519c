"""The sentence-transformers model that turns item text into vectors."""

from pathlib import Path
from typing import TYPE_CHECKING

from semgen.errors import InputError

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer

TEXT_MODEL_DIRECTORY = "text_model"


def load_text_model(source: str, device: str = "cpu") -> SentenceTransformer:
    """Load the model from `source`, a directory or hub name, onto `device`. No remote code runs."""
    try:
        from sentence_transformers import SentenceTransformer
        from transformers.utils.logging import disable_progress_bar
    except ImportError:
        raise InputError(
            "SIDs from text need sentence-transformers. Install it with "
            "`pip install 'sentence-transformers>=6'`, or set tokenize.vectors to clicks."
        ) from None
    # A progress bar also creates a semaphore, which is reported as leaked when Spark ends a worker.
    disable_progress_bar()
    try:
        return SentenceTransformer(
            source, device=device, trust_remote_code=False, model_kwargs={"use_safetensors": True}
        )
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0][:300]
        raise InputError(
            f"Can't load the text model {source}: {reason}\nSet tokenize.text_model to the hub "
            "name or directory of a sentence-transformers model with safetensors weights."
        ) from error


def find_readable_texts(model: SentenceTransformer, texts: list[str]) -> list[bool]:
    """Return for each of `texts` whether `model` knows over half of its tokens."""
    # A tokenizer without this attribute, such as a byte-level one, can read any text.
    if (unknown_id := getattr(model.tokenizer, "unk_token_id", None)) is None:
        return [True] * len(texts)
    encoded = model.tokenizer(texts, add_special_tokens=False, truncation=True)
    return [2 * token_ids.count(unknown_id) < len(token_ids) for token_ids in encoded["input_ids"]]


def save_text_model(source: str, base_directory: Path, output_directory: Path) -> None:
    """Copy the model `source` to `output_directory`, so executors and later runs need no hub.

    A relative path in `source` is resolved against `base_directory`.
    """
    local_path = base_directory / Path(source).expanduser()
    model = load_text_model(str(local_path) if local_path.is_dir() else source)
    model.save(str(output_directory / TEXT_MODEL_DIRECTORY), create_model_card=False)
