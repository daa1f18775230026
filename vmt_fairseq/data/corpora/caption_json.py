"""The JSON files in which VATEX, COCO and Karpathy's splits publish their captions."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vmt_fairseq.data.corpora.table_files import NOT_TEXT, Row
from vmt_fairseq.data.corpora.vatex import CAPTION_KEYS
from vmt_fairseq.data.text.languages import language_code
from vmt_fairseq.errors import InputError
from vmt_fairseq.files import read_text

#: A video's id, its captions, its split if the file has splits, and its number in COCO's results.
_Video = tuple[str, list[Any], str | None, int | str | None]


@dataclass(frozen=True)
class PublishedCaptions:
    #: A header, and a row for each caption. A video without any has one row with a blank.
    rows: list[Row]
    #: What COCO's evaluation calls each image.
    image_ids: dict[str, int | str] = field(default_factory=dict)


def read_published(path: Path, lang: str, encoding: str | None) -> PublishedCaptions | None:
    """None for a file of any other kind."""
    try:
        content = json.loads(read_text(path, encoding), strict=False)
    except (ValueError, RecursionError):
        return None
    first = content[0] if isinstance(content, list) and content else None
    keys = set(first) if isinstance(first, dict) else set()
    # VATEX's private test set, which the challenge scores, has nothing but ids.
    if keys == {"videoID"} or keys.intersection(CAPTION_KEYS.values()):
        kind, reader = "VATEX's", _vatex(content, lang, path)
    elif not (isinstance(content, dict) and isinstance(content.get("images"), list)):
        return None
    elif any(isinstance(image, dict) and "sentences" in image for image in content["images"]):
        kind, reader = "Karpathy's", _karpathy(content)
    else:
        kind, reader = "COCO's", _coco(content, path)
    try:
        videos = list(reader)
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} looks like {kind} JSON, but is not ({error!r}).") from error

    has_splits = any(split for _, _, split, _ in videos)
    rows: list[Row] = [("its keys", ["video", "caption", *["split"] * has_splits])]
    for video, captions, split, _ in videos:
        for caption in captions or [""]:
            text = caption if isinstance(caption, str) else NOT_TEXT
            rows.append((f"id {video}", [str(video), text, *[str(split or "")] * has_splits]))
    numbers = {str(video): number for video, _, _, number in videos if number is not None}
    return PublishedCaptions(rows, numbers)


def _vatex(clips: list[Any], lang: str, path: Path) -> Iterator[_Video]:
    if (key := CAPTION_KEYS.get(language_code(lang))) is None:
        raise InputError(f"{path} is VATEX's, which has captions in en and zh, but not in {lang}.")
    for clip in clips:
        captions = clip.get(key) or []
        yield clip["videoID"], captions if isinstance(captions, list) else [captions], None, None


def _karpathy(content: dict[str, Any]) -> Iterator[_Video]:
    for image in content["images"]:
        captions = [sentence["raw"] for sentence in image["sentences"]]
        yield image["filename"], captions, image["split"], image.get("cocoid", image.get("imgid"))


def _coco(content: dict[str, Any], path: Path) -> Iterator[_Video]:
    captions: dict[Any, list[Any]] = {}
    names: dict[Any, str] = {}
    for image in content["images"]:
        if (name := names.setdefault(image["id"], image["file_name"])) != image["file_name"]:
            raise InputError(
                f"{path} gives the id {image['id']!r} to both {name} and {image['file_name']}, so "
                "their captions cannot be told apart. Give each image its own id."
            )
        captions[image["id"]] = []
    for annotation in content.get("annotations", ()):
        if (image_id := annotation["image_id"]) not in captions:
            raise InputError(f"{path} has a caption of image {image_id!r}, which `images` lacks.")
        captions[image_id].append(annotation["caption"])
    for image_id, name in names.items():
        yield name, captions[image_id], None, image_id
