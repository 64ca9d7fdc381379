"""`python -m corundum`."""

from corundum.cli import main

if __name__ == "__main__":
    main()
