"""Recipes: from a YAML file to ordered commands, a run folder and a table of results."""
