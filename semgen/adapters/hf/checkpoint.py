"""Loads a Hugging Face checkpoint, and rejects the unsupported ones."""

import json
from pathlib import Path
from types import ModuleType
from typing import Any

from safetensors import SafetensorError

from semgen.errors import InputError

CUSTOM_MODULE_REMEDY = "Wrap the model in a custom class, and name that in model.architecture."
_ENCODER_DECODER_TYPES = ("t5", "mt5")


def import_transformers() -> ModuleType:
    """Return the optional transformers package, or raise `InputError` if it is not installed."""
    try:
        import transformers
    except ImportError:
        raise InputError(
            "A Hugging Face model needs the transformers library, on the executors too.\n"
            "Install it with `pip install 'transformers>=5.27,<6'`."
        ) from None
    return transformers


def load_model(directory: Path, allow_pickle: bool) -> Any:
    """Load the checkpoint in `directory`, from safetensors only unless `allow_pickle` is set."""
    transformers = import_transformers()
    transformers.utils.logging.disable_progress_bar()
    if not (directory / "config.json").is_file():
        raise InputError(
            "model.source has no config.json. Use the directory that `save_pretrained` wrote, "
            "with any LoRA weights merged in. Other torch models need model.architecture."
        )
    if not allow_pickle and not any(directory.glob("*.safetensors")):
        raise InputError(
            "The model has no weights in safetensors, and other formats are pickles, which can run "
            "code.\nSave it again with `save_pretrained`, or set model.allow_pickle if "
            "you trust it."
        )
    try:
        _require_supported_config(json.loads((directory / "config.json").read_text()))
        config = transformers.AutoConfig.from_pretrained(directory, trust_remote_code=False)
        is_t5 = config.model_type in _ENCODER_DECODER_TYPES
        if config.is_encoder_decoder and not is_t5:
            raise InputError(
                f"The model_type is {config.model_type}, and the supported encoder-decoders "
                f"are {' and '.join(_ENCODER_DECODER_TYPES)}.\n{CUSTOM_MODULE_REMEDY}"
            )
        model_class = (
            transformers.AutoModelForSeq2SeqLM if is_t5 else transformers.AutoModelForCausalLM
        )
        model, loading_info = model_class.from_pretrained(
            directory,
            dtype="auto",
            attn_implementation="eager",
            use_safetensors=None if allow_pickle else True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(
            f"transformers can't load the model: {summarize_error(error)}\nCheck its files."
        ) from error
    # transformers would initialize a missing weight randomly, and ignore an unexpected one.
    for problem, names in (
        ("lacks", loading_info["missing_keys"]),
        ("has extra", loading_info["unexpected_keys"]),
    ):
        if names:
            raise InputError(
                f"The checkpoint {problem} weights, such as {min(names)}, so it is not a standard "
                f"{type(model).__name__}.\n{CUSTOM_MODULE_REMEDY}"
            )
    if is_t5 and getattr(model.config, "decoder_start_token_id", None) is None:
        raise InputError("The model's config.json has no decoder_start_token_id. Add it there.")
    return model.eval()


def _require_supported_config(config: dict[str, Any]) -> None:
    if "auto_map" in config:
        raise InputError(
            "The checkpoint requires remote code (auto_map), which semgen never runs.\n"
            f"{CUSTOM_MODULE_REMEDY}"
        )
    if "quantization_config" in config:
        raise InputError("The model is quantized. Save it in float32, float16 or bfloat16.")


def summarize_error(error: Exception) -> str:
    """Return the first line of the message of `error`."""
    return str(error).strip().partition("\n")[0]
