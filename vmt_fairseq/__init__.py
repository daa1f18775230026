"""Video-guided translation and reward fine-tuning, as a fairseq plugin."""

import importlib
import sys

__version__ = "0.1.0"

# fairseq takes seconds to import, so register with it only when it is loaded already,
# as it is under --user-dir. Other programs import vmt_fairseq.plugin themselves.
if "fairseq" in sys.modules:
    importlib.import_module("vmt_fairseq.plugin")
