"""The layouts that no export writes, each with one tag for every image."""

import json
from collections.abc import Callable

Tagged = list[tuple[str, str]]  # each image's stem and class
DC = 'xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:dc="http://purl.org/dc/elements/1.1/"'


def _lines(form: str, tagged: Tagged) -> str:
    return "".join(form.format(stem=stem, name=name) + "\n" for stem, name in tagged)


# The annotation files of each, which lie beside the images.
LAYOUTS: dict[str, Callable[[Tagged], dict[str, str]]] = {
    "cvat": lambda tagged: {
        "annotations.xml": "<annotations>"
        + _lines('<image name="{stem}.jpg"><tag label="{name}"/></image>', tagged)
        + "</annotations>"
    },
    "labelme": lambda tagged: {
        f"{stem}.json": json.dumps({"imagePath": f"{stem}.jpg", "flags": {name: True}}) for stem, name in tagged
    },
    "camtrap_dp": lambda tagged: {
        "media.csv": "mediaID,filePath\n" + _lines("{stem},{stem}.jpg", tagged),
        "observations.csv": "mediaID,observationType,scientificName\n" + _lines("{stem},animal,{name}", tagged),
    },
    "lists": lambda tagged: {"train.txt": _lines("{stem}.jpg {name}", tagged)},
    "cub": lambda tagged: {
        "images.txt": _lines("{stem} {stem}.jpg", tagged),
        "image_class_labels.txt": _lines("{stem} {name}", tagged),
    },
    "keywords": lambda tagged: {
        f"{stem}.xmp": f"<r:RDF {DC}><dc:subject><r:li>{name}</r:li></dc:subject></r:RDF>" for stem, name in tagged
    },
    "file_names": lambda tagged: {},
}
