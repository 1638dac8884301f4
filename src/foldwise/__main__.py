"""`python -m foldwise`."""

from foldwise.cli import main

if __name__ == "__main__":
    main()
