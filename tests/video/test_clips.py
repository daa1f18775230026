from vmt_fairseq.video.clips import find_clips


def test_a_thumbnail_is_never_taken_for_its_video(tmp_path):
    for name in ("aaaaaaaaaaa.mp4", "aaaaaaaaaaa.jpg", "bbbbbbbbbbb.jpg"):
        (tmp_path / name).touch()
    annotations = tmp_path / "vatex.json"
    annotations.write_text(
        '[{"videoID": "aaaaaaaaaaa_000001_000005"}, {"videoID": "bbbbbbbbbbb_000001_000005"}]'
    )
    found = find_clips([tmp_path], [annotations])
    assert [(clip.path.name, clip.span) for clip in found] == [("aaaaaaaaaaa.mp4", (1, 5))]
