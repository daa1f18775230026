"""A matcher that was trained here, by the task `video_matching`."""

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from vmt_fairseq.data.devices import upload
from vmt_fairseq.data.features.kinds import FeatureKind
from vmt_fairseq.data.features.store import FeatureStore
from vmt_fairseq.data.text.form import TextForm
from vmt_fairseq.data.text.languages import language_code
from vmt_fairseq.errors import InputError
from vmt_fairseq.matching.dual_encoder import DualEncoder, Tokenized
from vmt_fairseq.matching.gru_model import VideoMatcher
from vmt_fairseq.matching.vocabulary import UNKNOWN, MatcherVocabulary, pad_tokens
from vmt_fairseq.models.checkpoint import load_checkpoint, our_state


class TrainedEncoder(DualEncoder):
    """It reads text through its own vocabulary, whatever a translator's is."""

    model: VideoMatcher
    rerank_weight = 1.0

    def __init__(
        self,
        model: VideoMatcher,
        vocabulary: MatcherVocabulary,
        feature_kind: FeatureKind,
        *,
        name: str,
    ) -> None:
        self.model, self.vocabulary, self.feature_kind = model, vocabulary, feature_kind
        self.name, self.langs = name, vocabulary.langs

    @classmethod
    def from_checkpoint(cls, path: Path) -> "TrainedEncoder":
        """Frozen and in float32. The data that it was trained on is not needed."""
        state = load_checkpoint(path)
        stored = our_state(state.get("task_state"))
        if "vocabulary" not in stored:
            raise InputError(f"{path} is not a matcher. Train one with --task video_matching.")
        vocabulary = MatcherVocabulary.from_state(stored["vocabulary"])
        features = FeatureKind.from_state(stored["features"])
        model = VideoMatcher(
            state["cfg"].model, vocabulary_size=len(vocabulary), feature_dim=features.dim
        )
        model.load_state_dict(state["model"])
        if not all(weight.isfinite().all() for weight in model.parameters()):
            raise InputError(f"{path} holds NaN or infinite weights. Use an earlier checkpoint.")
        return cls(model.eval().requires_grad_(False), vocabulary, features, name=str(path))

    def check_features(self, store: FeatureStore) -> None:
        self.feature_kind.check(store, name=f"the matcher {self.name}")

    def check_text(self, lang: str | None, *, tokenized: Tokenized) -> None:
        lang = self._own_lang(lang)
        given = _form(tokenized, lang)
        if given.lowercase and not self.vocabulary.form(lang).lowercase:
            raise InputError(
                f"{self.name} was trained on raw text, or other text with capitals, but this text "
                f"is {given}. Train the matcher on data in that form, as --tokenized makes it."
            )

    def guess_lang(self, text: str) -> str:
        def pieces(lang: str) -> tuple[int, int]:
            [tokens] = self._encode([text], lang, tokenized=False)
            return tokens.count(UNKNOWN), len(tokens)

        # A language's own subwords know a sentence's characters, and need the fewest pieces.
        return min(self.vocabulary.langs, key=pieces)

    def _own_lang(self, lang: str | None) -> str:
        langs = self.vocabulary.langs
        if lang is None and len(langs) > 1:
            raise InputError(f"{self.name} reads {' and '.join(langs)}, and nothing says which.")
        if lang not in langs:
            # `zh`, `zh-CN` and `ch` are one language.
            same = (own for own in langs if not lang or language_code(own) == language_code(lang))
            lang = next(same, lang)
        assert lang
        self.vocabulary.check_lang(lang)
        return lang

    def _encode(self, texts: Sequence[str], lang: str, *, tokenized: Tokenized) -> list[list[int]]:
        given, own = _form(tokenized, lang), self.vocabulary.form(lang)
        if given != own or not given.moses:
            texts = own.apply(given.undo(texts, lang), lang)
        return self.vocabulary.encode(texts, lang)

    def embed_texts(self, texts: Sequence[str], lang: str | None, tokenized: Tokenized) -> Tensor:
        tokens, counts = pad_tokens(self._encode(texts, self._own_lang(lang), tokenized=tokenized))
        return self.model.embed_sentences(upload(tokens, self.device), counts)

    def embed_padded(self, features: Tensor, segment_counts: Tensor) -> Tensor:
        return self.model.embed_videos(features, segment_counts)


def _form(tokenized: Tokenized, lang: str) -> TextForm:
    form = tokenized if isinstance(tokenized, TextForm) else TextForm.standard(tokenized=tokenized)
    return form.for_language(lang)
