"""The changes that the plugin makes to fairseq: `table.py` lists them, and the rest make them."""
