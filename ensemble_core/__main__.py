"""`python -m ensemble_core` is the `ensemble` command."""

from ensemble_core.cli import main

if __name__ == "__main__":
    main()
