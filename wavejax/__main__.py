"""`python -m wavejax` is the `wavejax` command."""

import sys

from wavejax.cli import main

sys.exit(main())
