from dataclasses import asdict

import numpy as np
import pytest
import torch

from vmt_fairseq.data.features.store import FeatureStore
from vmt_fairseq.data.text.form import TextForm
from vmt_fairseq.errors import InputError
from vmt_fairseq.matching.matcher import Matcher
from vmt_fairseq.matching.trained import TrainedEncoder
from vmt_fairseq.matching.vocabulary import MatcherVocabulary


@pytest.fixture(scope="module")
def matcher(toy_matcher):
    return Matcher.load(toy_matcher, cpu=True)


def test_similarity_is_the_cosine_of_each_pair_alone(matcher, toy_data, toy_features):
    store, texts = FeatureStore(toy_features), (toy_data / "valid.de").read_text().splitlines() * 3
    videos = [None if row % 5 == 0 else store[f"valid{row % 48}"] for row in range(len(texts))]
    found = matcher.similarity(texts, videos)
    assert np.isnan(found[::5]).all() and np.isnan(found).sum() == len(found[::5])
    for row in (1, 2, 127, 128, 143):
        [tokens] = matcher.encoder.vocabulary.encode([texts[row]], "de")
        sentence, video = matcher.encoder.model(
            torch.tensor([tokens]),
            torch.tensor([len(tokens)]),
            torch.from_numpy(videos[row])[None],
            torch.tensor([len(videos[row])]),
        )
        assert found[row] == pytest.approx((sentence @ video.T).item(), abs=1e-5)
    assert matcher.similarity([], []).shape == (0,)


def test_empty_text_has_a_finite_embedding(matcher):
    assert matcher.embed_texts([""]).norm().item() == pytest.approx(1)


@pytest.mark.parametrize(
    ("texts", "videos", "options", "message"),
    [
        ("a", [np.ones(11)], {}, "a list of sentences"),
        (["a", "b"], [np.ones(11)], {}, "one video for each"),
        (["a"], [np.ones((2, 30))], {}, "width 30, but the model takes 11"),
        (["a"], [np.full(11, np.nan)], {}, "NaN"),
        (["a"], [np.ones(11)], {"lang": "en"}, "reads de, not en"),
        (["a"], [np.ones(11)], {"tokenized": True}, "trained on raw text"),
    ],
)
def test_bad_arguments_are_refused(matcher, texts, videos, options, message):
    with pytest.raises(InputError, match=message):
        matcher.similarity(texts, videos, **options)


def test_a_matcher_of_a_labs_data_reads_text_in_any_form_with_capitals(matcher):
    lab = TextForm(moses=True)
    state = matcher.encoder.vocabulary.to_state() | {"forms": {"de": asdict(lab)}}
    vocabulary = MatcherVocabulary.from_state(state)
    assert vocabulary.to_state() == state
    trained = Matcher(
        TrainedEncoder(matcher.encoder.model, vocabulary, matcher.feature_kind, name="lab")
    )
    expected = matcher.embed_texts(["&quot; Hund-Katze &quot; läuft ."])
    for text, form in [
        ('"Hund-Katze" läuft.', False),
        ("&quot; Hund-Katze &quot; läuft .", lab),
        ('" Hund @-@ Katze " läuft .', TextForm(moses=True, escapes=False, split_hyphens=True)),
    ]:
        torch.testing.assert_close(
            trained.embed_texts([text], lang="deu", tokenized=form), expected
        )
    with pytest.raises(InputError, match="this text is lower-cased and not tokenised"):
        trained.check_text("de", tokenized=TextForm(lowercase=True))
