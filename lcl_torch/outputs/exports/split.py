"""Hold out a validation split that parts neither groups nor twins. NumPy alone, as exports load no model."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from lcl_torch.outputs.annotated import Annotated

VAL_SHARE = 0.2
# Between two thumbnails, as a share of the lesser one's contrast. All pictures of a fixed camera look alike, so the
# next one is tried if twins leave less than half of the share for validation.
TWIN_DISTANCES = (0.25, 0.15, 0.1, 0.05, 0)
SEARCHES, WINDOW = 16, 4  # how often the thumbnails are sorted, and with how many neighbours each is then compared
PLANES = 32  # in each search
CHUNK = 4096  # thumbnails

Link = tuple[int, int]  # two images that stay together


def validation_split(annotated: Annotated, thumbnails: np.ndarray) -> np.ndarray:
    """[images] bool: about a fifth of each class, and of the images with no box. Every class stays in training."""
    images = annotated.images
    labels = [{box.label for box in image.boxes} or {-1} for image in images]
    copies = ((image.width, image.height, pixels.tobytes()) for image, pixels in zip(images, thumbnails, strict=True))
    known = [*_sharing(image.group for image in images), *_sharing(map(hash, copies))]
    twins, best = _twins(thumbnails), np.zeros(len(images), bool)
    for most in TWIN_DISTANCES:
        links = known + [link for link, distance in twins.items() if distance < most]
        best = max(best, _hold_out(_components(len(images), links), labels), key=np.count_nonzero)
        if best.sum() >= VAL_SHARE / 2 * len(images):
            break
    return best


def _sharing(keys: Iterable[Hashable]) -> Iterator[Link]:
    first: dict[Hashable, int] = {}
    return ((first.setdefault(key, image), image) for image, key in enumerate(keys) if key is not None)


def _twins(thumbnails: np.ndarray) -> dict[Link, float]:
    """Resized copies and frames of a burst, with their distances. Sorting finds them without trying all pairs."""

    def centred(rows: np.ndarray) -> np.ndarray:
        pixels = thumbnails[rows].astype(np.float32)
        return pixels - pixels.mean(axis=1, keepdims=True)

    count, links = len(thumbnails), dict[Link, float]()
    directions = np.random.default_rng(0).standard_normal((thumbnails.shape[1], SEARCHES, PLANES), np.float32)
    for planes in directions.swapaxes(0, 1) if count else ():
        # The sides of random planes on which a thumbnail lies: similar ones share the first of these bits.
        sides = np.concatenate(
            [centred(rows) @ planes > 0 for rows in np.array_split(np.arange(count), 1 + count // CHUNK)]
        )
        order = np.lexsort(sides.T)
        for start in range(0, count, CHUNK):
            rows = order[start : start + CHUNK + WINDOW]
            pixels = centred(rows)
            contrast = np.linalg.norm(pixels, axis=1)
            for gap in range(1, WINDOW + 1):
                distance = np.linalg.norm(pixels[gap:] - pixels[:-gap], axis=1)
                distance /= np.minimum(contrast[gap:], contrast[:-gap]).clip(min=1)
                for at in np.flatnonzero(distance < TWIN_DISTANCES[0]):
                    links[int(rows[at]), int(rows[at + gap])] = float(distance[at])
    return links


def _components(count: int, links: Iterable[Link]) -> list[list[int]]:
    """The sets of linked images, by union-find."""
    parent = list(range(count))

    def root(image: int) -> int:
        while parent[image] != image:
            parent[image] = parent[parent[image]]
            image = parent[image]
        return image

    for one, other in links:
        parent[root(one)] = root(other)
    members = defaultdict(list)
    for image in range(count):
        members[root(image)].append(image)
    return list(members.values())


def _hold_out(groups: list[list[int]], labels: list[set[int]]) -> np.ndarray:
    """Take each group that brings the classes closer to their shares; then the smallest for a class that has none."""
    total, held = Counter(label for own in labels for label in own), Counter[int]()
    held_out = np.zeros(len(labels), bool)
    shuffled = [groups[at] for at in np.random.default_rng(0).permutation(len(groups))]
    for filling, candidates in ((False, shuffled), (True, sorted(shuffled, key=len))):
        for group in candidates:
            own = Counter(label for image in group for label in labels[image])
            if held_out[group[0]] or any(held[label] + own[label] == total[label] for label in own):
                continue
            rarest = min(own, key=total.__getitem__)
            closer = held[rarest] + own[rarest] / 2 < VAL_SHARE * total[rarest]
            if not all(held[label] for label in own) if filling else closer:
                held_out[group] = True
                held.update(own)
    return held_out
