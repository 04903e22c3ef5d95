"""The `facemill` command. It starts here, because a user's module may hide `app`."""

import sys

from facemill.name_clashes import check_package_names


def main() -> None:
    try:
        check_package_names()
    except ImportError as error:
        sys.exit(str(error))
    from app.cli import main as cli_main

    cli_main.main()


if __name__ == "__main__":
    main()
