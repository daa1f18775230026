"""An image-text model of `transformers` as a matcher: SigLIP, SigLIP 2 or CLIP."""

import importlib.util
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import sdpa_kernel

from vmt_fairseq.data.devices import upload
from vmt_fairseq.data.features.kinds import FeatureKind
from vmt_fairseq.data.features.store import FeatureStore
from vmt_fairseq.data.text.form import TextForm, one_line, shows_moses
from vmt_fairseq.engine.attention import GPU_KERNELS
from vmt_fairseq.errors import InputError
from vmt_fairseq.matching.dual_encoder import DualEncoder, Tokenized
from vmt_fairseq.video.joint_space import JOINT_MODELS, check_joint_vectors
from vmt_fairseq.video.model_folder import load_pretrained, model_folder, read_config

#: How many sentences' vectors are remembered: 100 MB at a width of 768.
CACHED_SENTENCES = 2**15
#: The weight of the model's own logit in reranking. For SigLIP 2 it gives 10 times the cosine.
_LOGIT_WEIGHT = 0.09


class PretrainedEncoder(DualEncoder):
    """Only the text half runs here. The features are the image half's vectors already."""

    model: Any
    langs = None

    def __init__(self, name: str) -> None:
        self.name = name
        try:
            self._folder = _joint_model_folder(name)
            self.model = load_pretrained(self._folder).requires_grad_(False)
            self._tokenizer = _load_tokenizer(self._folder, self.model.config.text_config)
        except InputError as error:
            raise InputError(f"cannot use the matcher {name}: {error}") from error
        except Exception as error:  # Three libraries read these files, and raise what they like.
            reason = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
            raise InputError(f"cannot use the matcher {name} ({reason})") from error
        del self.model.vision_model
        config = self.model.config
        self._is_clip = config.model_type == "clip"
        dim = config.projection_dim if self._is_clip else config.text_config.projection_size
        self.feature_kind = FeatureKind(dim, None, (name,))
        self.rerank_weight = float(f"{_LOGIT_WEIGHT * self.model.logit_scale.exp().item():.2g}")
        #: By text, on the CPU, with the one that was used last at the end.
        self._cache: OrderedDict[str, Tensor] = OrderedDict()

    def check_features(self, store: FeatureStore) -> None:
        if store.dim != self.feature_kind.dim:
            raise InputError(
                f"{self.name} has vectors of width {self.feature_kind.dim}, but {store.path} has "
                f"width {store.dim}. Make the features with "
                f"`vmt features extract --backbone {self.name}`."
            )
        check_joint_vectors(
            store.extraction, self._folder, features=str(store.path), model=self.name
        )

    def check_text(self, lang: str | None, *, tokenized: Tokenized) -> None:
        """Any form will do, and a model does not record which languages it knows."""

    def embed_texts(self, texts: Sequence[str], lang: str | None, tokenized: Tokenized) -> Tensor:
        # These models were trained on ordinary text in lower case.
        texts = [text.lower() for text in _ordinary(texts, lang or "en", tokenized)]
        if new := [text for text in dict.fromkeys(texts) if text not in self._cache]:
            # A row that is not copied would keep its whole batch in memory.
            self._cache.update(zip(new, map(torch.clone, self._run(new).cpu()), strict=True))
        vectors = torch.stack([self._cache[text] for text in texts])
        for text in texts:
            self._cache.move_to_end(text)
        while len(self._cache) > CACHED_SENTENCES:
            self._cache.popitem(last=False)
        return upload(vectors, self.device)

    def _run(self, texts: list[str]) -> Tensor:
        # SigLIP attends to its padding, and reads the sentence off the last position, so it needs
        # all of them. CLIP looks only backwards. Neither was trained with a mask.
        tokens = self._tokenizer(
            texts,
            padding="longest" if self._is_clip else "max_length",
            padding_side="right",
            truncation=True,
            max_length=self.model.config.text_config.max_position_embeddings,
            return_tensors="pt",
        )["input_ids"]
        # Only now, or a move to a GPU would bring weights that were rounded for the CPU.
        self.model.to(_quick_dtype(self.device))
        with sdpa_kernel(GPU_KERNELS):
            output = self.model.get_text_features(input_ids=upload(tokens, self.device))
        return F.normalize(output.pooler_output.float(), dim=-1)

    def embed_padded(self, features: Tensor, segment_counts: Tensor) -> Tensor:
        """The mean direction of a video's frames. Padding is zero, and adds nothing to it."""
        return F.normalize(F.normalize(features.float(), dim=-1).sum(dim=1), dim=-1)


def _ordinary(texts: Sequence[str], lang: str, tokenized: Tokenized) -> list[str]:
    """Detokenise tokenised text only, as Moses would turn a raw `says 'stop'` into `says'stop'`.

    A plain `data-bin` does not record its form, so a line that shows Moses' work counts too.
    """
    moses = tokenized.moses if isinstance(tokenized, TextForm) else tokenized
    in_tokens = [text for text in texts if moses or shows_moses(text)]
    undone = dict(zip(in_tokens, TextForm(moses=True).undo(in_tokens, lang), strict=True))
    return [undone.get(text, one_line(text)) for text in texts]


def _joint_model_folder(name: str) -> Path:
    if Path(name).is_dir() and not Path(name, "config.json").is_file():
        raise InputError("it has no config.json. For a matcher trained here, name its .pt file.")
    if importlib.util.find_spec("transformers") is None:
        raise InputError(
            "there is no such checkpoint, and a pretrained model needs the extra "
            '"pretrained": pip install ".[pretrained]" in the clone.'
        )
    folder = model_folder(name, tokenizer=True)
    if (kind := read_config(folder).get("model_type")) not in JOINT_MODELS:
        raise InputError(f"its type is {kind}. Give a SigLIP, SigLIP 2 or CLIP model.")
    return folder


def _load_tokenizer(folder: Path, text_config: Any) -> Any:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    # Without its files, transformers makes a tokenizer that knows no word, and says nothing.
    if not text_config.vocab_size / 2 < len(tokenizer) <= text_config.vocab_size:
        raise InputError(
            f"its tokenizer has {len(tokenizer):,} tokens, but the model has "
            f"{text_config.vocab_size:,}. Save the model's own tokenizer beside it."
        )
    return tokenizer


def _quick_dtype(device: torch.device) -> torch.dtype:
    """A CPU without instructions for bfloat16 emulates it, which is slower than float32."""
    if device.type == "cuda":
        return torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
