"""The Matplotlib style of all plots. They do not use pyplot, so they need no display."""

import contextlib
import io
import warnings
from collections.abc import Iterator

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

# Okabe and Ito's colours, which colour-blind readers can tell apart, then Paul Tol's.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"),
    *("#882255", "#999933", "#332288", "#888888"),
)

_STYLE = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 11,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "text.parse_math": False,  # Class names may contain dollar signs.
}


@contextlib.contextmanager
def create_figure(width: float, height: float) -> Iterator[Figure]:
    """Yields a figure of that size in inches. The shared style applies inside the block."""
    with mpl.rc_context(_STYLE):  # type: ignore[arg-type]
        yield Figure((width, height), layout="constrained")


def render_png(figure: Figure) -> bytes:
    """Returns `figure` encoded as PNG."""
    buffer = io.BytesIO()
    with mpl.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format="png", dpi=160)
    return buffer.getvalue()
