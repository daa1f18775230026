import sys

from vmt_fairseq.cli.main import main

sys.exit(main())
