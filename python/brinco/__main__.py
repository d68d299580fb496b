"""The `brinco` command."""

import os
import sys
from typing import NoReturn

from brinco._plan import PROGRAM


def main() -> NoReturn:
    # The program takes this process's place, so signals and exit statuses are its own.
    os.execv(PROGRAM, ["brinco", *sys.argv[1:]])


if __name__ == "__main__":
    main()
