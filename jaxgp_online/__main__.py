"""`python -m jaxgp_online` runs the command."""

import sys

from jaxgp_online._command.main import main

if __name__ == "__main__":
    sys.exit(main())
