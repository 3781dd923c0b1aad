"""Do long work in stored pieces, so that it can resume and processes can share it."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from torch import Tensor

from speakgr.data.checksums import checksum
from speakgr.data.writing import fill_in
from speakgr.utils import processes
from speakgr.utils.files import read_tensors, write_tensors
from speakgr.utils.sequences import Item, batched


def in_pieces(
    work: Callable[[int, Sequence[Item]], Tensor],
    items: Sequence[Item],
    size: int,
    folder: Path,
    key: object,
) -> Iterator[Tensor]:
    """Return `work(number, chunk)` for each chunk of `size` items, caching each in `folder`.

    key: whatever else the results depend on, as JSON values.
    """
    chunks = batched(items, size)
    paths = [folder / checksum([key, number, chunk]) for number, chunk in enumerate(chunks)]

    def write(number: int) -> None:
        write_tensors(paths[number], {"rows": work(number, chunks[number])})

    fill_in(paths, write, folder.name)
    processes.gather(None)  # so that no process still looks for a piece when they are deleted
    return (read_tensors(path, "Delete it.", copies=False)[0]["rows"] for path in paths)
