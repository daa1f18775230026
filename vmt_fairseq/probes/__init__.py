"""Tests of whether a translator uses the picture."""
