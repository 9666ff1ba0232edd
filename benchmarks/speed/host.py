"""The host's work in prediction, on the tests' simulated GPU: `python -m benchmarks.speed.host [DATA]`.

It is the processor time of all threads, less that of the calls which a card would compute. What it costs to launch
those cannot be known without one, so they are counted. The backbone has the default's blocks and input size but one
narrow head, which changes only the card's share.
"""

import argparse
import io
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import lcl_torch
from benchmarks.speed.inputs import Bench
from lcl_torch import config
from lcl_torch.features import families
from tests.simulated_gpu import Placement, SimulatedGpu, on_device, tensors_in

FEW = 4  # images, whose cost is taken off as that of starting
MEMORY = 80 * 2**30
MIN_SCORE = 0.5  # at its own thresholds, an untrained head would report a hundred boxes in each image


@contextmanager
def timing_the_card() -> Iterator[list[float]]:
    """Gives a list of the seconds of each call that has a tensor on the card."""
    seconds, place = list[float](), Placement.__torch_function__

    def timed(mode: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        start = time.thread_time()
        result = place(mode, func, types, args, kwargs)
        if any(map(on_device, tensors_in([result, *args]))):
            seconds.append(time.thread_time() - start)
        return result

    with mock.patch.object(Placement, "__torch_function__", timed):
        yield seconds


def costs(gpu: Any, work: Callable[[], object]) -> np.ndarray:
    """The host's milliseconds, the launches and the waits."""
    with timing_the_card() as card, redirect_stdout(io.StringIO()):
        before = np.array([1000 * time.process_time(), gpu.launches, gpu.waits.total()])
        work()
        return np.array([1000 * (time.process_time() - sum(card)), gpu.launches, gpu.waits.total()]) - before


def each_way(bench: Bench, images: int) -> Iterator[tuple[str, np.ndarray]]:
    """The costs of one image."""
    run, files, fresh = bench.trained, bench.files(FEW + images), count()
    folders = {FEW: bench.scratch / "few", len(files): bench.scratch / "all"}
    for size, folder in folders.items():
        folder.mkdir()
        for at, file in enumerate(map(Path, files[:size])):
            (folder / f"{at}{file.suffix}").symlink_to(file.absolute())

    def command(folder: Path) -> None:
        places = {"run": run, "images": folder, "out": bench.scratch / f"found {next(fresh)}"}
        settings = ["cache=none", "report=false", f"min_score={MIN_SCORE}", "trainer.enable_progress_bar=false"]
        settings += [f"{key}={config.quoted(place)}" for key, place in places.items()]
        config.execute("predict", config.compose_config("predict", settings))

    with SimulatedGpu(MEMORY, bf16=False) as gpu:
        call = partial(lcl_torch.load(run).predict, min_score=MIN_SCORE)
        ways: dict[str, Callable[[Path], object]] = {"lcl-predict": command, "load(run).predict": call}
        for name, way in ways.items():
            costs(gpu, partial(way, folders[FEW]))  # the first time also imports
            few, many = (costs(gpu, partial(way, folder)) for folder in folders.values())
            yield name, (many - few) / (len(files) - FEW)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?", help="a data set, in place of generated images")
    parser.add_argument("--images", type=int, default=124)
    given = parser.parse_args(arguments)
    narrow = partial(families.create_model, embed_dim=64, num_heads=1)
    with tempfile.TemporaryDirectory() as scratch, mock.patch.object(families, "create_model", narrow):
        bench = Bench(Path(scratch), data=given.data, weights="random")
        for name, (milliseconds, launches, waits) in each_way(bench, given.images):
            print(f"{name}, an image: {milliseconds:.1f} ms of the host, {launches:.0f} launches, {waits:.2f} waits")


if __name__ == "__main__":
    main()
