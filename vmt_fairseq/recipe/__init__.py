"""Recipes: stages, the runner and results."""
