import sys

from vitis_offload.cli import main

sys.exit(main())
