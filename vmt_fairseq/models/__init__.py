"""The translators' architectures, and the safe loading of checkpoints."""
