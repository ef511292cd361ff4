"""`python -m gpuhet` is the `gpuhet` command."""

import sys

from gpuhet.cli import main

sys.exit(main())
