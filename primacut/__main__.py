import sys

from primacut.cli import main

# multiprocessing imports this module again in each child process.
if __name__ == "__main__":
    sys.exit(main())
