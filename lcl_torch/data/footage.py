"""Videos among images. A video is one file with tags until it is replaced by some of its frames, each an image."""

import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from lcl_torch.data.images import Images, Source, is_dead_link
from lcl_torch.data.inspection import DEAD_LINK, MISSING
from lcl_torch.data.listing import Listing
from lcl_torch.data.survey import Ranks, Skipped, survey
from lcl_torch.data.video import Frame, VideoError, frames, is_video, upright_size
from lcl_torch.runtime.progress import progress_bar

Pick = Callable[[int], np.ndarray]  # from the number of a video's frames to those that are taken


def every(step: int) -> Pick:
    return lambda count: np.arange(0, count, step)


def spread(most: int) -> Pick:
    """The first frame is among them, as a camera trap's is taken just after the animal set it off."""
    return lambda count: np.arange(min(most, count)) * count // min(most, count)


def survey_files(
    listing: Listing, pick: Pick, engine: Ranks, cache: Path | None = None, quick: bool = False
) -> tuple[Images, np.ndarray, Skipped, dict[str, Images]]:
    """What `survey` gives, with each video as one image; and by its name, the frames that are taken of each."""
    sources = [os.path.join(listing.root, name) for name in listing.names]  # noqa: PTH118 (several times quicker)
    videos = [row for row, name in enumerate(listing.names) if is_video(name)]
    stills = np.delete(np.arange(len(sources)), videos)
    names = [listing.names[row] for row in stills.tolist()]
    images, rows, skipped = survey(names, [sources[row] for row in stills.tolist()], engine, cache, quick)
    mine = {}
    with progress_bar("reading videos", len(videos), engine.progress and bool(videos)) as bar:
        for row in engine.share(videos):
            mine[row] = survey_video(Path(sources[row]), listing.names[row], pick, quick)
            bar.update(min(engine.world_size, len(videos) - bar.n))
    read = sorted(pair for share in engine.gather(mine) for pair in share.items())
    skipped |= {listing.names[row]: own for row, own in read if isinstance(own, str)}
    whole = {row: own for row, own in read if isinstance(own, Images)}
    files = [Images([listing.names[row]], [sources[row]], own.sizes[:1], own.digests[:1]) for row, own in whole.items()]
    rows = np.concatenate([stills[rows], np.array(list(whole), np.int64)])
    return Images.joined([images, *files]), rows, skipped, {listing.names[row]: own for row, own in whole.items()}


def survey_video(file: Path, name: str, pick: Pick, quick: bool = False) -> Images | str:
    """The frames that are taken, or why the video cannot be used. Unless `quick`, all are decoded, to find damage."""
    if not os.path.exists(file):  # noqa: PTH110 (this never raises)
        return DEAD_LINK if is_dead_link(file) else MISSING
    found, last, seekable = [], None, True
    try:
        for frame, decoded in frames(str(file), only_first=quick):
            seekable &= frame.stamp is not None and (last is None or frame.stamp > last)
            last = frame.stamp
            found.append((frame, upright_size(decoded)))
    except VideoError as error:
        return str(error)
    chosen, sizes = zip(*(found[number] for number in pick(len(found))), strict=True)
    with file.open("rb") as content:
        digest = hashlib.file_digest(content, "sha256").hexdigest()
    sources: list[Source] = [frame if seekable else replace(frame, stamp=None) for frame in chosen]
    names, digests = [frame.name(name) for frame in chosen], [frame.digest(digest) for frame in chosen]
    return Images(names, sources, np.array(sizes, np.int64), digests)


def as_frames(
    listing: Listing, files: Images, copies: dict[str, str], videos: Mapping[str, Images]
) -> tuple[Listing, Images, dict[str, str]]:
    """Each video gives way to its frames, which have its tags and its group. A box on a whole video is only a tag."""
    if not videos:
        return listing, files, copies
    parts = [videos.get(name) or files.select(np.array([row])) for row, name in enumerate(files.names)]
    images, parent = Images.joined(parts), np.repeat(np.arange(len(parts)), list(map(len, parts)))
    if boxes := listing.boxes:
        boxes = boxes[~np.array([name in videos for name in files.names])[boxes.image]]
    listing = replace(listing, boxes=boxes or None).select(parent)
    of_stills = {copy: name for copy, name in copies.items() if name not in videos}
    of_frames = {
        pair[0]: pair[1]
        for copy in copies.keys() - of_stills.keys()
        for pair in zip(videos[copy].names, videos[copies[copy]].names, strict=True)
    }
    return replace(listing, names=images.names), images, of_stills | of_frames


def file_numbers(images: Images) -> np.ndarray:
    """[images] int64, counting up from 0: the frames of a video, which lie side by side, share a number."""
    videos = [source.video if isinstance(source, Frame) else None for source in images.sources]
    return np.cumsum([not at or not video or video != videos[at - 1] for at, video in enumerate(videos)]) - 1
