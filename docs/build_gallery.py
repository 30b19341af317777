"""Redraw the pictures of docs/gallery.md: `python -m docs.build_gallery [figure_2_2 ...]`."""

import io
import runpy
import sys
from pathlib import Path
from unittest import mock

import matplotlib.pyplot as plt
from PIL import Image

SCRIPTS = Path(__file__).parents[1] / "examples" / "gallery"
PICTURES = Path(__file__).with_name("images") / "gallery"


def draw(name: str) -> None:
    with mock.patch.object(plt, "show"):
        runpy.run_path(str(SCRIPTS / f"{name}.py"))
    plt.savefig(buffer := io.BytesIO(), dpi=80, bbox_inches="tight")
    plt.close("all")
    # A palette makes the file a third of the size.
    picture = Image.open(buffer).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
    picture.save(PICTURES / f"{name}.png", optimize=True)


if __name__ == "__main__":
    plt.switch_backend("agg")
    for name in sys.argv[1:] or sorted(script.stem for script in SCRIPTS.glob("*.py")):
        print(name, flush=True)
        draw(name)
