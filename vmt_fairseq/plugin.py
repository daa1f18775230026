"""Everything that fairseq gets to know. Importing this module registers it."""

from vmt_fairseq import compat

compat.allow_fairseq_checkpoints()
