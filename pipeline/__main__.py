"""`python -m pipeline` is the `vidmill` command, from a checkout with no install."""

from pipeline.cli import main

if __name__ == "__main__":
    main(prog_name="vidmill")
