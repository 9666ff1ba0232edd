"""Images and videos as one data set, in which each chosen frame is an image that is decoded when it is needed."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lcl_torch.data.dataset import Dataset, open_dataset, settle
from lcl_torch.data.images import Images, Source
from lcl_torch.data.listing import Listing
from lcl_torch.data.survey import survey
from lcl_torch.data.video import VideoError, frames, is_video, upright_size
from lcl_torch.runtime.progress import progress_bar
from lcl_torch.structures.tags import Tags

if TYPE_CHECKING:
    from lcl_torch.runtime.engine import Engine


def open_footage(listing: Listing, every: int, engine: "Engine", cache: Path | None) -> Dataset:
    """For a listing without tags. The frames of a video share a group."""
    if not (videos := [name for name in listing.names if is_video(name)]):
        return open_dataset(listing, engine, cache)
    stills = [name for name in listing.names if not is_video(name)]
    images, _, skipped = survey(stills, [str(listing.root / name) for name in stills], engine, cache)
    mine = {}
    with progress_bar("reading videos", len(videos), engine.progress) as bar:
        for name in engine.share(videos):
            mine[name] = _survey_video(listing.root / name, name, every)
            bar.update(min(engine.world_size, len(videos) - bar.n))
    read = {name: own for share in engine.gather(mine) for name, own in share.items()}
    skipped |= {name: own for name, own in read.items() if isinstance(own, str)}
    parts = [images, *(own for own in read.values() if isinstance(own, Images))]
    images = Images(
        [name for part in parts for name in part.names],
        [source for part in parts for source in part.sources],
        np.concatenate([part.sizes for part in parts]),
        [digest for part in parts for digest in part.digests],
    )
    listing = replace(listing, names=images.names, tags=Tags.from_names([[]] * len(images)))
    listing, images, _ = settle(listing, images, np.arange(len(images)), skipped)
    files = [getattr(source, "video", source) for source in images.sources]
    tags = replace(listing.tags, group=np.unique(np.array(files, object), return_inverse=True)[1])
    return Dataset(images, tags, None, listing.protocol, listing.skipped)


def _survey_video(file: Path, name: str, every: int) -> Images | str:
    """Every `every`-th frame, or why the video cannot be used. All of it is decoded, to find any damage."""
    chosen, sizes, last, seekable = [], [], None, True
    try:
        for frame, decoded in frames(str(file)):
            seekable &= frame.stamp is not None and (last is None or frame.stamp > last)
            last = frame.stamp
            if frame.number % every == 0:
                chosen.append(frame)
                sizes.append(upright_size(decoded))
    except VideoError as error:
        return str(error)
    with file.open("rb") as content:
        digest = hashlib.file_digest(content, "sha256")
    digest.update(name.encode(errors="backslashreplace"))
    # Images are worked on in the order of their digests. These keep a video's frames together and in order.
    digests = [f"{digest.hexdigest()[:22]}{frame.number:010}" for frame in chosen]
    sources: list[Source] = [frame if seekable else replace(frame, stamp=None) for frame in chosen]
    return Images([frame.name(name) for frame in chosen], sources, np.array(sizes, np.int64), digests)
