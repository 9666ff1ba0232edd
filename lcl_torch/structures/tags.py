"""What is said to be in each image. This is all that training may know."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

PRESENT, ABSENT, UNKNOWN = 1, 2, 3  # zero is the sparse matrix's "not stated"
_INVISIBLE = re.compile(r"[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff]")


def class_key(name: str) -> str:
    """Spellings with the same key are one class."""
    return unicodedata.normalize("NFKC", tidy(name)).casefold()


def tidy(name: str) -> str:
    """Single spaces, nothing invisible, and accents composed: macOS stores them apart from their letters."""
    return unicodedata.normalize("NFC", " ".join(_INVISIBLE.sub("", name).split()))


def classes_of(names: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """The sorted classes behind these names, each in its first spelling, and each name's label."""
    keys = {name: class_key(name) for name in dict.fromkeys(names)}
    spelling = {key: name for name, key in reversed(keys.items())}
    labels = {key: label for label, key in enumerate(sorted(spelling))}
    return [tidy(spelling[key]) for key in labels], np.array([labels[keys[name]] for name in names], np.int64)


@dataclass(frozen=True)
class Tags:
    """Each class is present, absent or unknown in each image. An unknown one must give no loss."""

    classes: tuple[str, ...]
    stated: csr_array  # [images, classes] int8
    rest: np.ndarray  # [images] int8: the state of the classes that are not stated
    group: np.ndarray  # [images] int64: near twins share a number, and stay together in hold-outs

    @classmethod
    def from_pairs(cls, classes: Sequence[str], count: int, image: np.ndarray, label: np.ndarray) -> "Tags":
        """Tags of `count` images in which the listed pairs are present and all else is absent."""
        stated = csr_array((np.ones(len(image), bool), (image, label)), shape=(count, len(classes)))
        return cls(tuple(classes), stated.astype(np.int8), np.full(count, ABSENT, np.int8), np.arange(count))

    @classmethod
    def from_names(cls, names: Sequence[Iterable[str]]) -> "Tags":
        """Tags from each image's class names. Classes are sorted, and keep their first spelling."""
        pairs = [(image, name) for image, tags in enumerate(names) for name in tags]
        classes, label = classes_of([name for _, name in pairs])
        return cls.from_pairs(classes, len(names), np.array([image for image, _ in pairs], np.int64), label)

    @classmethod
    def from_statements(
        cls, classes: Sequence[str], rest: np.ndarray, image: np.ndarray, label: np.ndarray, state: np.ndarray
    ) -> "Tags":
        """Tags from (image, class, state) triples. Where two disagree, present beats absent, which beats unknown."""
        order = np.argsort(state, kind="stable")
        kept = order[np.unique((image.astype(np.int64) * len(classes) + label)[order], return_index=True)[1]]
        kept = kept[state[kept] != rest[image[kept]]]
        where = (image[kept].astype(np.int64), label[kept].astype(np.int64))
        stated = csr_array((state[kept].astype(np.int8), where), shape=(len(rest), len(classes)))
        return cls(tuple(classes), stated, rest.astype(np.int8), np.arange(len(rest)))

    def __len__(self) -> int:
        return len(self.rest)

    @cached_property
    def pairs(self) -> np.ndarray:
        """[pairs, 2]: (image, class) of every present tag, sorted."""
        image, label = (self.stated == PRESENT).nonzero()
        return np.stack([image, label], axis=1).astype(np.int64)[np.lexsort((label, image))]

    @cached_property
    def images_of(self) -> list[np.ndarray]:
        """For each class, the images in which it is present."""
        image, label = self.pairs.T
        ends = np.bincount(label, minlength=len(self.classes)).cumsum()
        return np.split(image[np.argsort(label, kind="stable")], ends[:-1])

    @cached_property
    def absent_counts(self) -> np.ndarray:
        """[classes]: in how many images each class is known to be absent."""
        by_default = self.rest == ABSENT
        overridden = (self.stated[np.flatnonzero(by_default)] != 0).sum(axis=0)
        return by_default.sum() - overridden + (self.stated == ABSENT).sum(axis=0)

    @cached_property
    def empty(self) -> np.ndarray:
        """[images] bool: every class is known to be absent."""
        unstated = len(self.classes) - (self.stated != 0).sum(axis=1)
        return (self.stated == ABSENT).sum(axis=1) + unstated * (self.rest == ABSENT) == len(self.classes)

    def strata(self, group: np.ndarray) -> np.ndarray:
        """[groups]: the rank of each one's rarest class, or the number of classes. `group` [images] counts from 0."""
        image, label = self.pairs.T
        rarity = np.bincount(label, minlength=len(self.classes)).argsort(kind="stable").argsort()
        rarest = np.full(group.max() + 1, len(self.classes))
        np.minimum.at(rarest, group[image], rarity[label])
        return rarest

    def images_without(self, label: int) -> np.ndarray:
        """The images in which the class is known to be absent."""
        return np.flatnonzero(self.state_of(np.arange(len(self)), np.full(len(self), label)) == ABSENT)

    def states(self, images: np.ndarray) -> np.ndarray:
        """[len(images), classes] int8. For a batch: never call it on a whole large set."""
        stated = self.stated[images].toarray()
        return np.where(stated == 0, self.rest[images, None], stated)

    def state_of(self, image: np.ndarray, label: np.ndarray) -> np.ndarray:
        """The state of each (image, class) pair."""
        # scipy sets flags on its indices, which views of tensors do not allow.
        stated = self.stated[image.copy(), label.copy()] if len(image) else np.empty(0, np.int8)
        return np.where(stated == 0, self.rest[image], stated)

    def fingerprint(self) -> str:
        stated = self.stated.tocoo()
        arrays = (*stated.coords, stated.data, self.rest, self.group)
        return hashlib.sha256(repr(self.classes).encode() + b"".join(a.tobytes() for a in arrays)).hexdigest()

    def with_classes(self, classes: Sequence[str]) -> tuple["Tags", np.ndarray]:
        """These tags under another list of classes, and each old label's new one or -1."""
        wanted = {class_key(name): label for label, name in enumerate(classes)}
        labels = np.array([wanted.get(class_key(name), -1) for name in self.classes], np.int64)
        stated = self.stated.tocoo()
        kept = labels[stated.col] >= 0
        moved = csr_array((stated.data[kept], (stated.row[kept], labels[stated.col[kept]])), (len(self), len(classes)))
        return replace(self, classes=tuple(classes), stated=moved), labels

    def select(self, images: np.ndarray) -> "Tags":
        return Tags(self.classes, self.stated[images], self.rest[images], self.group[images])

    def merged(self, into: np.ndarray) -> "Tags":
        """Images with the same number in `into` (0, 1, ...) become one, with all their tags; their groups join.

        Each group is then numbered by its first image, so that no result depends on what it was called.
        """
        count, stated = int(into.max()) + 1, self.stated.tocoo()
        rest = np.full(count, UNKNOWN, np.int8)
        np.minimum.at(rest, into, self.rest)
        tags = Tags.from_statements(self.classes, rest, into[stated.row], stated.col, stated.data)
        group = count + np.unique(self.group, return_inverse=True)[1]
        links = csr_array((np.ones(len(into), bool), (into, group)), shape=(int(group.max()) + 1,) * 2)
        joined = connected_components(links, directed=False)[1][:count]
        _, first, group = np.unique(joined, return_index=True, return_inverse=True)
        return replace(tags, group=first[group])

    def overruled(self, present: Mapping[int, np.ndarray], rest: int = ABSENT) -> "Tags":
        """A copy in which each given image has the given labels, and all its other classes have the state `rest`."""
        images, stated, rests = np.array(list(present), np.int64), self.stated.tocoo(), self.rest.copy()
        rests[images], kept = rest, ~np.isin(stated.row, images)
        image = np.concatenate([stated.row[kept], images.repeat(list(map(len, present.values())))])
        label = np.concatenate([stated.col[kept], *present.values()])
        state = np.pad(stated.data[kept], (0, len(image) - kept.sum()), constant_values=PRESENT)
        return replace(Tags.from_statements(self.classes, rests, image, label, state), group=self.group)

    def with_state(self, pairs: np.ndarray, state: int) -> "Tags":
        """A copy in which the given distinct (image, class) pairs have another state."""
        chosen = csr_array((np.ones(len(pairs), np.int8), tuple(pairs.T)), shape=self.stated.shape)
        return replace(self, stated=csr_array(self.stated - self.stated * chosen + chosen * np.int8(state)))
