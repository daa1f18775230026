"""Subtitles: reading and writing cues, cues to sentences and back, and pairing two files."""

SUBTITLE_SUFFIXES = (".srt", ".vtt")
