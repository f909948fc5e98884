"""`accelerate launch train.py ...` is `hf-fer train ...` on each of Accelerate's processes."""

import sys

from hf_fer.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]], prog_name="hf-fer")
