"""What is said to be in each image. This is all that training may know."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

PRESENT, ABSENT, UNKNOWN = 1, 2, 3  # zero is the sparse matrix's "not stated"


def class_key(name: str) -> str:
    """Spellings with the same key are one class."""
    return " ".join(name.split()).casefold()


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
        keys = {name: class_key(name) for name in dict.fromkeys(name for _, name in pairs)}
        spelling = {key: " ".join(name.split()) for name, key in reversed(keys.items())}
        labels = {key: label for label, key in enumerate(sorted(spelling))}
        image = np.array([image for image, _ in pairs], dtype=np.int64)
        label = np.array([labels[keys[name]] for _, name in pairs], dtype=np.int64)
        return cls.from_pairs([spelling[key] for key in labels], len(names), image, label)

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

    def with_state(self, pairs: np.ndarray, state: int) -> "Tags":
        """A copy in which the given distinct (image, class) pairs have another state."""
        chosen = csr_array((np.ones(len(pairs), np.int8), tuple(pairs.T)), shape=self.stated.shape)
        return replace(self, stated=csr_array(self.stated - self.stated * chosen + chosen * np.int8(state)))
