"""The one rule for video ids.

Ids with the same `video_key` are one video. Ids that differ only as typing or a spreadsheet would
make them, such as `007` and `7`, may be one video or two, so `IdIndex` refuses to guess.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from vmt_fairseq.errors import InputError

_SUFFIXES = (
    "jpe?g|jfif|png|gif|bmp|webp|tiff?|hei[cf]|avif|"
    "mp4|m4v|mkv|webm|mov|avi|mpe?g|wmv|flv|ogv|3gp|m2?ts|ts|np[yz]"
)
# Flickr8k and Multi30K's MSCOCO set number an image's captions: 123.jpg#0, 123.jpg#zhc#0.
_MEDIA_FILE = re.compile(rf"(.+?)(\.(?:{_SUFFIXES}))(?:#.*)?", re.IGNORECASE)
# MSVD-Turkish numbers them as CLIP@1, and VATEX's submissions as CLIP&1.
_CAPTION_NUMBER = re.compile(r"(?<=[^\s#])(?:#[a-z]+)?[#@&]\d+$", re.IGNORECASE)
_ANY_SUFFIX = re.compile(r"(?<=.)\.\d?[a-z][a-z0-9]{0,11}$")
# A spreadsheet's quotes, and characters that take no room.
_STRAY_MARKS = re.compile("[\"'\u00ad\u200b-\u200f\u202a-\u202e\u2060\ufeff]")
_CLIP = re.compile(r"(.+)_(?P<start>\d{1,12})(?P<unit>ms|)_(?P<end>\d{1,12})(?P=unit)", re.ASCII)
_WHOLE_SECONDS_AS_MS = re.compile(r"(?<=.)_(?:(\d+)000|(0))ms_(?:(\d+)000|(0))ms$", re.ASCII)
_NEEDLESS_ZEROS = re.compile(r"(?<![\d.,])0+(?=\d)|(?<=\d)[.,]0+$")
_CONTROL = re.compile("[\0-\x1f\x85\u2028\u2029\ud800-\udfff]")
_SPOILT_BY_SPREADSHEET = re.compile(r"\d[.,]\d+E\+\d+|#NAME\?")


def clean_id(text: str, place: str) -> str:
    """An id as it stands in a user's file at `place`, without a caption number after its suffix."""
    video = text.removeprefix("\ufeff").strip()
    if _CONTROL.search(video):
        raise InputError(f"{place}: the id {video[:80]!a} holds a tab or a line break. Remove it.")
    if _SPOILT_BY_SPREADSHEET.fullmatch(video):
        raise InputError(
            f"{place}: a spreadsheet has turned an id into {video}. Format that column as text, "
            "and fill it again."
        )
    file = _MEDIA_FILE.fullmatch(video)
    return file[1] + file[2] if file else video


def video_key(video_id: str) -> str:
    """What `123`, `123.JPG` and `123.jpg#4` have in common, however accents are encoded.

    A clip has one key in either unit: `film_3_8` for `film_3000ms_8000ms`.
    """
    video = unicodedata.normalize("NFC", video_id.strip())
    file = _MEDIA_FILE.fullmatch(video)
    return _WHOLE_SECONDS_AS_MS.sub(r"_\1\2_\3\4", file[1] if file else video)


def without_caption_number(video_id: str) -> str:
    """`NAME` for `NAME#0`, `NAME#zhc#0` or `NAME@0`."""
    return _CAPTION_NUMBER.sub("", video_id)


def distinct_videos(ids: Iterable[str]) -> list[str]:
    """The first spelling of each video."""
    spellings: dict[str, str] = {}
    for video in filter(None, dict.fromkeys(ids)):
        spellings.setdefault(video_key(video), video)
    return list(spellings.values())


def row_id(split: str, row: int, rows: int) -> str:
    """The id of a pair, or of an array's row, where the two are joined by row. Rows start at 1.

    With the count in the id, an array of another length matches nothing rather than shifting.
    """
    return f"{split}-row{row}-of-{rows}"


def clip_id(video: str, start_ms: int, end_ms: int) -> str:
    """The id of a stretch of a video, whose file is named `video` without its suffix."""
    return f"{video}_{start_ms}ms_{end_ms}ms"


def parse_clip_id(video_id: str) -> tuple[str, int, int] | None:
    """The video, start and end in milliseconds of `film_3_8` or `film_3250ms_8000ms`, else None."""
    found = _CLIP.fullmatch(video_id)
    if not found or int(found["start"]) > int(found["end"]):
        return None
    scale = 1 if found["unit"] else 1000
    return found[1], scale * int(found["start"]), scale * int(found["end"])


def counted_series(video_id: str) -> str | None:
    """`P01` for `P01_11_5`, whose numbers descend, and so are counts and not times."""
    found = _CLIP.fullmatch(video_id)
    return found[1] if found and not found["unit"] and not parse_clip_id(video_id) else None


class _Parts(NamedTuple):
    folder: str
    name: str
    suffix: str

    @classmethod
    def of(cls, video_id: str) -> "_Parts":
        """An id's parts, without what typing or saving may have changed in them."""
        text = video_key(without_caption_number(_STRAY_MARKS.sub("", video_id).strip()))
        text = unicodedata.normalize("NFKC", text).casefold().replace("\\", "/")
        folder, _, file = text.rpartition("/")
        name = _ANY_SUFFIX.sub("", file)
        suffix = file[len(name) :]
        return cls(_NEEDLESS_ZEROS.sub("", folder), _NEEDLESS_ZEROS.sub("", name), suffix)

    def tails(self) -> list[str]:
        """`a/b`, `b` and nothing for the folder `a/b`: what is left of it if a part is lost."""
        names = self.folder.split("/") if self.folder else []
        return ["/".join(names[first:]) for first in range(len(names) + 1)]


class IdIndex:
    """The ids of one place, such as a split or a feature file, found under another's spelling."""

    def __init__(self, ids: Iterable[str], place: str) -> None:
        self._place = place
        self._by_key: dict[str, list[str]] = defaultdict(list)
        self._by_name: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._by_tail: dict[tuple[str, str], list[str]] = defaultdict(list)
        for video in filter(None, dict.fromkeys(ids)):
            self._by_key[video_key(video)].append(video)
            parts = _Parts.of(video)
            self._by_name[parts.folder, parts.name].append(video)
            for tail in parts.tails()[1:]:
                self._by_tail[tail, parts.name].append(video)

    def match(self, video_id: str) -> str | None:
        """This place's spelling of the video that `video_id` surely names, if it has that video."""
        key = video_key(video_id)
        found = self._by_key.get(key) or self._by_key.get(video_key(without_caption_number(key)))
        if not found:
            return None
        if video_id in found:
            return video_id
        if len(found) > 1:
            raise InputError(
                f"the id {video_id!r} fits both {found[0]!r} and {found[1]!r} in {self._place}. "
                "Spell it as one of them."
            )
        return found[0]

    def find(self, video_id: str, origin: str = "") -> str | None:
        """As `match`, but an id that only looks like one here is refused, naming both.

        `origin` says where `video_id` comes from, for the message.
        """
        if not video_id:
            return None
        if (found := self.match(video_id)) is not None:
            return found
        parts = _Parts.of(video_id)
        # `a/1` and `b/1` are two videos, but a folder or a suffix on one side only is a slip.
        shorter = (self._by_name.get((tail, parts.name), ()) for tail in parts.tails())
        for other in chain(*shorter, self._by_tail.get((parts.folder, parts.name), ())):
            if len({parts.suffix, _Parts.of(other).suffix} - {""}) < 2:
                raise InputError(
                    f"the id {video_id!r}{origin and f' in {origin}'} looks like {other!r} in "
                    f"{self._place}. If they are one video, spell the ids the same way. If they "
                    "are two, rename one."
                )
        return None
