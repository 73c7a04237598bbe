"""Trains one experiment: python train.py --config configs/digits_liftmax.py"""

import sys

from wavejax.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
