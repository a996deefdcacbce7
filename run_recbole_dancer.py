"""Train and evaluate one model. The same as `recbole-dancer run`; try --help."""

import sys

from recbole_dancer.cli.main import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
