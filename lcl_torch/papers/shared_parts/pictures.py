"""The paper's figures 3 and 4: parts on images, and how alike the classes are."""

import warnings
from typing import TYPE_CHECKING

import numpy as np
import torch

from lcl_torch.data.images import Images
from lcl_torch.papers.shared_parts.positions import ellipses
from lcl_torch.runtime.records import Records
from lcl_torch.structures.tags import Tags

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ROWS, COLUMNS, THUMBNAIL = 12, 6, 160  # classes; images of each; pixels
DOUBTED_COLUMNS = 2
MOST_CLASSES = 40  # more could not be read
LONGEST_NAME = 24
SPREAD = 2.0  # an ellipse's radius in standard deviations


def draw_pictures(
    images: Images, tags: Tags, found: Records, doubted: np.ndarray, profiles: np.ndarray
) -> dict[str, np.ndarray]:
    """For `Localization.pictures`. Of many classes, those with the most images are shown."""
    from matplotlib import rc_context

    sizes = np.array([len(own) for own in tags.images_of])
    largest = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    names = [name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 1]}…" for name in tags.classes]
    compared = np.sort(largest[profiles[largest].any(axis=1)][:MOST_CLASSES])
    # A name is text, whatever signs it holds. A letter that the font lacks shows as a box.
    with rc_context({"text.parse_math": False, "text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        sheet = _parts_on_images(images, tags, found, doubted, np.sort(largest[:ROWS]), names)
        figures = {"Parts as ellipses (red: a noisy image)": sheet}
        if len(compared) > 1:
            distances, shown = class_distances(profiles[compared]), [names[label] for label in compared]
            figures["Classes by multidimensional scaling"] = _scaling(distances, shown)
            figures["Class dendrogram"] = _dendrogram(distances, shown)
        return {title: _pixels(figure) for title, figure in figures.items()}


def class_distances(profiles: np.ndarray) -> np.ndarray:
    """[classes, classes] Jensen-Shannon distances between rows of counts."""
    from scipy.spatial.distance import pdist, squareform

    return squareform(np.nan_to_num(pdist(profiles.astype(np.float64), "jensenshannon")))


def scale_to_plane(distances: np.ndarray) -> np.ndarray:
    """Classical multidimensional scaling: [n, n] to the points [n, 2] that keep the distances best."""
    centring = np.eye(len(distances)) - 1 / len(distances)
    values, vectors = np.linalg.eigh(-centring @ distances**2 @ centring / 2)
    return (vectors * np.sqrt(values.clip(0)))[:, ::-1][:, :2]


def _figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure((width / 100, height / 100), dpi=100, facecolor="white")


def _pixels(figure: "Figure") -> np.ndarray:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def _parts_on_images(
    images: Images, tags: Tags, found: Records, doubted: np.ndarray, labels: np.ndarray, names: list[str]
) -> "Figure":
    """A row for each class. One pair of axes, whose unit is a thumbnail, holds them all."""
    sheet = np.full((len(labels), THUMBNAIL, COLUMNS, THUMBNAIL, 3), 255, np.uint8)
    figure = _figure((COLUMNS + 1.25) * THUMBNAIL, len(labels) * THUMBNAIL)
    axes = figure.add_axes((1.25 / (COLUMNS + 1.25), 0, COLUMNS / (COLUMNS + 1.25), 1))
    for row, label in enumerate(labels):
        noisy = doubted[doubted[:, 1] == label, 0]
        clean = np.setdiff1d(tags.images_of[label], noisy)[: COLUMNS - min(len(noisy), DOUBTED_COLUMNS)]
        for column, image in enumerate([*clean, *noisy][:COLUMNS]):
            sheet[row, :, column] = np.asarray(images.open(image, 2 * THUMBNAIL).resize((THUMBNAIL, THUMBNAIL)))
            record = found[image]
            tag = np.searchsorted(np.unique(record["labels"]), label)
            _draw_ellipses(axes, record["moments"][tag], record["parts"][tag], (column, row), column >= len(clean))
        axes.text(-0.05, row + 0.5, names[label], ha="right", va="center")
    axes.imshow(sheet.reshape(-1, COLUMNS * THUMBNAIL, 3), extent=(0, COLUMNS, len(labels), 0), aspect="auto")
    axes.set_axis_off()
    return figure


def _draw_ellipses(axes: "Axes", moments: np.ndarray, parts: np.ndarray, corner: tuple[int, int], noisy: bool) -> None:
    from matplotlib import colormaps
    from matplotlib.patches import Polygon

    mean, covariance = (value.numpy() for value in ellipses(torch.tensor(moments)))
    variances, directions = np.linalg.eigh(covariance)
    angles = np.linspace(0, 2 * np.pi, 48)
    rims = (directions * np.sqrt(variances.clip(0))[:, None]) @ np.stack([np.cos(angles), np.sin(angles)])
    outlines = (mean[:, None] + SPREAD * rims.transpose(0, 2, 1) + 0.5).clip(0, 1) + corner
    for outline, part, words in zip(outlines, parts, moments[:, 0], strict=True):
        colour = "red" if noisy else colormaps["viridis"](0.4 + 0.6 * (part * 0.618 % 1))
        axes.add_patch(
            Polygon(outline, fill=False, color=colour, linewidth=0.5 + 2 * words / (moments[:, 0].max() or 1))
        )


def _scaling(distances: np.ndarray, names: list[str]) -> "Figure":
    points, figure = scale_to_plane(distances), _figure(720, 560)
    axes = figure.add_axes((0.02, 0.02, 0.96, 0.96), xticks=[], yticks=[])
    axes.scatter(*points.T)
    for name, point in zip(names, points, strict=True):
        axes.annotate(name, point, (0, 6), textcoords="offset points", ha="center")
    axes.margins(0.15)
    axes.set_aspect("equal", adjustable="datalim")
    return figure


def _dendrogram(distances: np.ndarray, names: list[str]) -> "Figure":
    from scipy.cluster.hierarchy import dendrogram, linkage
    from scipy.spatial.distance import squareform

    tree = dendrogram(linkage(squareform(distances), "average"), no_plot=True)
    height = 80 + 24 * len(names)
    figure = _figure(720, height)
    axes = figure.add_axes((0.3, 55 / height, 0.67, 1 - 65 / height), xlabel="Jensen-Shannon distance")
    axes.plot(np.transpose(tree["dcoord"]), np.transpose(tree["icoord"]), color="C0")
    axes.set_yticks(5 + 10 * np.arange(len(names)), [names[leaf] for leaf in tree["leaves"]])  # scipy's spacing
    axes.set_xlim(left=0)
    return figure
