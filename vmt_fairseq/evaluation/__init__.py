"""Scores, significance and retrieval."""
