"""Prints the mean PSNR of `wavejax.denoise` on a directory of clean 8-bit PNG files."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image
from tabulate import tabulate

import wavejax

SIGMAS = (15, 25, 50)


def compute_psnr(actual: np.ndarray, clean: np.ndarray) -> float:
    return 10 * np.log10(255**2 / np.mean((np.asarray(actual) - clean) ** 2))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.denoising", description=__doc__)
    parser.add_argument("directory", type=Path)
    files = sorted(parser.parse_args().directory.glob("*.png"))
    if not files:
        parser.error("The directory holds no .png file.")
    images = [np.atleast_3d(np.float32(Image.open(file))) for file in files]
    rows = []
    for sigma in SIGMAS:
        generator, scores = np.random.default_rng(0), []
        for clean in images:
            noisy = clean + sigma * generator.standard_normal(clean.shape, np.float32)
            scores.append([compute_psnr(x, clean) for x in (noisy, wavejax.denoise(noisy))])
        rows.append([sigma, *np.mean(scores, 0)])
    print(tabulate(rows, ["Sigma", "Noisy (dB)", "Denoised (dB)"], "github", floatfmt=".4g"))


if __name__ == "__main__":
    main()
