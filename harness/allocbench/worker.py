"""`python -m allocbench.worker` performs a plan inside a container or a Slurm task."""

from allocbench.cli.worker import main

if __name__ == "__main__":
    main()
