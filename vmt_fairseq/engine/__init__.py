"""A Transformer computed from its weights, and replayed from CUDA graphs on a GPU."""
