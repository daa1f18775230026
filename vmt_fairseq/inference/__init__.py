"""Using trained checkpoints: translation, averaging, export and back-translation."""
