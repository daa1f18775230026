"""With the backbone `mean_colour`, a segment's feature is the grey of its middle frame."""

from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.video.media import number_of, numbered, plain, write_video
from vmt_fairseq.data.arguments import Stretch
from vmt_fairseq.data.features.kinds import FeatureKind
from vmt_fairseq.errors import InputError
from vmt_fairseq.video.clips import Clip
from vmt_fairseq.video.decoding import read_clips
from vmt_fairseq.video.extractor import Extractor
from vmt_fairseq.video.picture_reader import PictureReader
from vmt_fairseq.video.settings import ExtractionSettings


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    """Two seconds, in which frame n has the grey 20 + 4 n."""
    return write_video(tmp_path_factory.mktemp("film") / "film.mp4", plain(range(20, 220, 4)))


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("film") / "counting.mkv", numbered(50))


def kind_of(backbone, **settings):
    record = Extractor(ExtractionSettings([str(backbone)], **settings), torch.device("cpu")).record
    return FeatureKind(3, record, (str(backbone),))


def features_of_spans(film, spans, kind, backbones=()):
    stretches = [Stretch(film, *span) for span in spans]
    return PictureReader(kind, backbones).features(stretches, torch.device("cpu"))


def frames(features):
    return np.rint((255 * features[:, 0] - 20) / 4).astype(int).tolist()


@settings(max_examples=20)
@given(st.lists(st.tuples(st.integers(0, 220), st.integers(0, 50)), min_size=1, max_size=6))
def test_any_spans_get_the_frames_on_screen(counting, centiseconds):
    spans = [(Fraction(start, 100), Fraction(start + size, 100)) for start, size in centiseconds]
    found = {Clip(str(index), counting, span): [] for index, span in enumerate(spans)}
    for clip, segment in read_clips(list(found), fps=Fraction(25), length=1, threads=2):
        found[clip].append(segment and number_of(segment.pick(1)[0]))
    for (start, size), numbers in zip(centiseconds, found.values(), strict=True):
        shown = [time // 4 for time in range(start, start + max(size, 1), 4) if time < 200]
        assert numbers == ([*shown, None] if shown else [])


def test_spans_follow_the_record_and_the_file_is_opened_once(film, mean_colour, monkeypatch):
    opened, real_open = [], av.open
    monkeypatch.setattr(
        av, "open", lambda *args, **kw: opened.append(args) or real_open(*args, **kw)
    )
    kind = kind_of(mean_colour, fps=Fraction(25, 2), segment_length=2)
    spans = [(1.0, 1.32), (-0.5, 0.12), (0.12, 0.12), (9, 10), (1.0, 1.32)]
    found = features_of_spans(film, spans, kind)
    assert found.pop(3) is None
    assert list(map(frames, found)) == [[27, 31], [2], [3], [27, 31]]
    assert len(opened) == 1


def test_a_pretrained_model_needs_no_record(film, mean_colour):
    (found,) = features_of_spans(film, [(0.4, 1.68)], FeatureKind(3, None, (str(mean_colour),)))
    assert frames(found) == [18, 34]


def test_a_frame_rate_survives_the_record(mean_colour):
    record = kind_of(mean_colour, fps=Fraction(30000, 1001)).extraction
    assert ExtractionSettings().as_recorded(record).fps == Fraction(30000, 1001)


def test_wrong_backbones_and_wrong_videos_are_refused(film, mean_colour, brightness, tmp_path):
    kind, other = kind_of(mean_colour), [str(brightness)]
    with pytest.raises(InputError, match="another kind of features"):
        features_of_spans(film, [(0, 1)], kind, backbones=other)
    with pytest.raises(InputError, match="imported features"):
        features_of_spans(film, [(0, 1)], FeatureKind(3))
    with pytest.raises(InputError, match="width 16, but the model takes 3"):
        features_of_spans(film, [(0, 1)], FeatureKind(3), backbones=other)
    with pytest.raises(InputError, match="ends before any"):
        features_of_spans(film, [(60, 61)], kind)
    (tmp_path / "page.mp4").write_text("<html>Video unavailable</html>")
    with pytest.raises(InputError, match=r"cannot use .*page\.mp4"):
        features_of_spans(tmp_path / "page.mp4", [(0, 1)], kind)
