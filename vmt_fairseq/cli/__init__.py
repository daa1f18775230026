"""The `vmt` command: each module parses arguments, calls one function and prints."""
