"""Checks and repairs around fairseq's trainer."""
