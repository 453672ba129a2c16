"""A report's pictures, each as an SVG in a `data:` address."""

import base64
import io
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Curves = Mapping[str, Sequence[tuple[float, float]]]

_MOST_COLOURS = 9


def _address(svg: io.BytesIO) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


@contextmanager
def _drawing(panels: int, height: float, svg: io.BytesIO) -> Iterator[list[Axes]]:
    # Text stays text, which the browser can draw in any script, and a `$` in a label is no formula.
    style = {"svg.fonttype": "none", "text.parse_math": False, "font.size": 9}
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        columns = min(panels, 2)
        rows = -(-panels // columns)
        figure = Figure(figsize=(5.2 * columns, height * rows), layout="constrained")
        yield [figure.add_subplot(rows, columns, place + 1) for place in range(panels)]
        figure.savefig(svg, format="svg", metadata={"Date": None})


def line_charts(charts: Mapping[str, Curves], across: str) -> str:
    """A panel for each title that has any points, with a line for each of its curves."""
    charts = {title: curves for title, curves in charts.items() if any(curves.values())}
    if not charts:
        return ""
    with _drawing(len(charts), 3.0, svg := io.BytesIO()) as panels:
        for axes, (title, curves) in zip(panels, charts.items(), strict=True):
            for index, (name, points) in enumerate(curves.items()):
                if points:
                    style = ("." if len(points) < 40 else "") + ("-" if index < 10 else "--")
                    axes.plot(*np.array(points).T, style, color=f"C{index}", label=name)
            axes.set(title=title, xlabel=across)
            axes.grid(alpha=0.25)
            axes.legend(fontsize=8)
    return _address(svg)


def embedding_map(vectors: np.ndarray, colourings: Mapping[str, Sequence[str]]) -> str:
    """The same t-SNE map once for each way of colouring its points."""
    from sklearn.manifold import TSNE

    if len(np.unique(vectors, axis=0)) < 5 or vectors.shape[1] < 2:
        return ""
    perplexity = min(30, (len(vectors) - 1) / 3)
    points = TSNE(perplexity=perplexity, max_iter=500, random_state=0).fit_transform(vectors)
    with _drawing(len(colourings), 5.0, svg := io.BytesIO()) as panels:
        for axes, (title, names) in zip(panels, colourings.items(), strict=True):
            common = [name for name, _ in Counter(names).most_common(_MOST_COLOURS)]
            places = np.array(
                [common.index(name) if name in common else len(common) for name in names]
            )
            for place in np.unique(places):
                name = [*common, "others"][place][:30]
                x, y = points[places == place].T
                axes.scatter(x, y, s=14, alpha=0.7, linewidths=0, label=name)
            axes.set(title=title, xticks=[], yticks=[])
            axes.legend(
                fontsize=8, frameon=False, ncols=2, loc="upper center", bbox_to_anchor=(0.5, 0)
            )
    return _address(svg)
