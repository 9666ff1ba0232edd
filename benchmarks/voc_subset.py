"""Draw a few images of each class from VOC's `train` and `val`, as a folder of links in VOC's layout.

python -m benchmarks.voc_subset VOC2007 DIR
"""

import argparse
from pathlib import Path

import numpy as np

from lcl_torch.data.readers import DataSource
from lcl_torch.runtime.seeds import numpy_rng


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("voc", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, default=20, help="drawn for each class; those of others may show it too")
    given = parser.parse_args()
    (given.folder / "ImageSets/Main").mkdir(parents=True)
    for part in ("JPEGImages", "Annotations"):
        (given.folder / part).symlink_to((given.voc / part).resolve())
    for split in ("train", "val"):
        listing, rng = DataSource(str(given.voc)).read(split), numpy_rng("subset", split)
        drawn = np.unique(np.concatenate([rng.permutation(own)[: given.images] for own in listing.tags.images_of]))
        stems = [Path(listing.names[image]).stem for image in drawn]
        (given.folder / "ImageSets/Main" / f"{split}.txt").write_text("\n".join(stems))
        print(f"{split}: {len(stems)} images")


if __name__ == "__main__":
    main()
