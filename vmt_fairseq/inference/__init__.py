"""Translating with trained models, and back-translation."""
