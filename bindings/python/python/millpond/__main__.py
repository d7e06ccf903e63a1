"""The `millpond` command."""

import os
import sys

from ._store import PROGRAM


def main() -> None:
    os.execv(PROGRAM, ["millpond", *sys.argv[1:]])


if __name__ == "__main__":
    main()
