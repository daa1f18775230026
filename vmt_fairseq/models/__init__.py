"""The translator and the matcher."""
