"""Finding and loading a Hugging Face model without running any code from it."""

import json
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vmt_fairseq.errors import InputError, name_some
from vmt_fairseq.files import read_text

#: In order of preference. Older repositories, such as OpenAI's CLIP and NLLB, have only the second.
_WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")
_UNSHARDED = ("model.safetensors", "pytorch_model.bin")
_TOKENIZER_FILES = ["*token*.json", "vocab.*", "merges.txt", "*.model"]


def model_folder(name: str, *, tokenizer: bool = False) -> Path:
    """The folder `name`, or else the download of that model, with its `tokenizer` if asked."""
    folder = fetch(name, ["*config.json", *(_TOKENIZER_FILES if tokenizer else [])])
    weight_files(name)
    return folder


def weight_files(name: str) -> list[Path]:
    """The files with the weights of a folder or a hub model. Only one kind is downloaded."""
    for pattern, whole in zip(_WEIGHT_FILES, _UNSHARDED, strict=True):
        folder = fetch(name, [pattern, f"{whole}.index.json"])
        # transformers prefers the whole file to any shards beside it.
        if paths := sorted(folder.glob(whole)) or sorted(folder.glob(pattern)):
            return paths
    raise InputError("it has no model.safetensors and no pytorch_model.bin.")


def stored_weights(name: str, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """The weights whose names start with `prefix`. Only one file is in memory at a time."""
    from safetensors import SafetensorError, safe_open

    for path in weight_files(name):
        try:
            if path.suffix == ".bin":
                shard = torch.load(path, map_location="cpu", weights_only=True)
                yield from (entry for entry in shard.items() if entry[0].startswith(prefix))
            else:
                with safe_open(path, "pt") as file:
                    names = [each for each in file.keys() if each.startswith(prefix)]  # noqa: SIM118
                    yield from ((each, file.get_tensor(each)) for each in names)
        except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError) as error:
            raise InputError(f"{path.name} is cut short, or holds more than tensors.") from error


def fetch(name: str, patterns: list[str]) -> Path:
    """The folder `name`, or else a download of that model's files that match `patterns`."""
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=patterns))
    except Exception as error:  # Its HTTP client's errors change with its version.
        raise InputError(
            "there is no such file or folder, and it cannot be fetched from the Hugging Face hub "
            f"({str(error).strip().splitlines()[0]})"
        ) from error


def read_config(folder: Path) -> dict[str, Any]:
    """A model's `config.json`, without the seconds that importing transformers takes."""
    path = folder / "config.json"
    try:
        return dict(json.loads(read_text(path)))
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is not a JSON object ({error}).") from error


def load_config(folder: Path) -> Any:
    """The `transformers` configuration in `folder`."""
    import transformers

    # transformers' warnings about unused heads and token ids would alarm users needlessly. Missing
    # weights, which do matter, are refused in `load_pretrained`.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)


def load_pretrained(folder: Path, *, dtype: torch.dtype = torch.float32) -> Any:
    """The `transformers` model in `folder`, on the CPU and in evaluation mode."""
    import transformers

    config = load_config(folder)
    if getattr(config, "quantization_config", None):
        raise InputError("quantised models are not supported. Use the original weights.")
    try:
        model, report = transformers.AutoModel.from_pretrained(
            folder,
            config=config,
            dtype=dtype,
            output_loading_info=True,
            weights_only=True,
            trust_remote_code=False,
            # A configuration can name kernels here, which would be downloaded and run.
            attn_implementation=None,
            experts_implementation=None,
        )
    except pickle.UnpicklingError as error:
        # torch's own message advises loading the file in a way that runs its code.
        raise InputError("its weights are damaged, or hold more than tensors.") from error
    missing = set(report["missing_keys"])
    if hasattr(getattr(model, "pooler", None), "dense"):
        model.pooler = None  # ViT's extra layer on the class token is seldom trained.
        missing = {name for name in missing if not name.startswith("pooler.")}
    if missing:
        raise InputError(f"its weights are incomplete. They lack {name_some(sorted(missing))}.")
    return model.eval()
