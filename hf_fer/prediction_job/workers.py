"""Distributing the files of a large job over forked processes, which do not share a GIL."""

import gc
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import batched, chain, groupby, islice
from queue import SimpleQueue
from threading import Thread
from typing import TYPE_CHECKING

from hf_fer.errors import HfFerError
from hf_fer.inference.media.sampling import FrameSampler
from hf_fer.inference.media.sources import is_video
from hf_fer.inference.pipeline.selection import ALL_FACES, FaceSelection
from hf_fer.inference.recognizer import Recognizer, SourceResults

if TYPE_CHECKING:
    from hf_fer.inference.media.frame_cache import FrameCache

_PHOTOS_PER_TASK, _CROPS_PER_TASK = 8, 64
_MAX_CLIP_SECONDS = 60  # a worker buffers a video's results, so longer videos use threads


def predict_files(
    recognizer: Recognizer,
    paths: Iterable[str],
    cropped: bool,
    sampling: FrameSampler,
    selection: FaceSelection = ALL_FACES,
    frame_cache: FrameCache | None = None,
) -> Generator[SourceResults]:
    """Like `recognizer.predict_sources`, but on worker processes if each would get several tasks."""
    predict_paths = partial(
        recognizer.predict_sources,
        cropped=cropped,
        sampling=sampling,
        selection=selection,
        frame_cache=frame_cache,
        batch_photos=True,
    )
    # A fork starts at once and shares the loaded models, but only on Linux, and with no GPU or torch in use.
    can_fork = sys.platform == "linux" and (recognizer.runtime, recognizer.device) == ("onnx", "cpu")
    if recognizer.threads == 1 or not can_fork:
        yield from predict_paths(paths)
        return

    def get_task_size(path: str) -> int | None:
        """Return the number of such files per task, or None if this process must predict the file."""
        if not is_video(path):
            return max(_CROPS_PER_TASK, recognizer.batch_size) if cropped else _PHOTOS_PER_TASK
        from hf_fer.inference.media.video import read_duration  # FFmpeg is not loaded for photos

        return 1 if frame_cache is None and read_duration(path) <= _MAX_CLIP_SECONDS else None

    for task_size, group in groupby(paths, get_task_size):
        min_file_count = 2 * recognizer.threads * (task_size or 0)
        first_files = list(islice(group, min_file_count))
        files = chain(first_files, group)  # noqa: B031
        if task_size and len(first_files) == min_file_count:
            yield from _run_on_workers(recognizer, predict_paths, batched(files, task_size))
        else:
            yield from predict_paths(files)


def _make_picklable(error: Exception) -> Exception:
    """Return a copy of `error` that survives pickling, with the worker's traceback as a note."""
    try:
        copy = pickle.loads(pickle.dumps(error))
    except Exception:  # its attributes or its constructor do not support pickling
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note("Raised in a worker process:\n" + "".join(traceback.format_exception(error)))
    return copy


def _run_on_workers(
    recognizer: Recognizer,
    predict_paths: Callable[[Sequence[str]], Iterable[SourceResults]],
    tasks: Iterable[Sequence[str]],
) -> Iterator[SourceResults]:
    """Each worker has its own pipe. The standard pools share one, and hang if a writer is killed."""
    import multiprocessing  # a single photo does not pay for this import
    from multiprocessing.connection import Connection

    context = multiprocessing.get_context("fork")
    idle_connections: SimpleQueue[Connection] = SimpleQueue()

    def exit_with_parent() -> None:
        """An orphan would keep the output locked."""
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    def serve_tasks(connection: Connection) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        gc.freeze()  # the parent's garbage may own threads, which were not forked
        Thread(target=exit_with_parent, daemon=True).start()
        recognizer.threads = 1
        while True:
            paths = connection.recv()
            try:
                connection.send([(name, list(results)) for name, results in predict_paths(paths)])
            except Exception as error:
                connection.send(_make_picklable(error))

    def submit_task(paths: Sequence[str]) -> list[SourceResults]:
        connection = idle_connections.get()
        try:
            connection.send(paths)
            reply = connection.recv()
        except (EOFError, OSError) as error:
            raise HfFerError(
                "A worker was killed, perhaps for lack of memory. Try fewer --threads."
            ) from error
        finally:
            idle_connections.put(connection)
        if isinstance(reply, Exception):
            raise reply
        return reply

    with ThreadPoolExecutor(recognizer.threads) as dispatcher_pool, ExitStack() as workers:
        for _ in range(recognizer.threads):
            parent_connection, child_connection = context.Pipe()
            worker = context.Process(target=serve_tasks, args=[child_connection], daemon=True)
            with child_connection:
                worker.start()
            workers.callback(worker.join)
            workers.callback(worker.kill)
            idle_connections.put(parent_connection)
        yield from chain.from_iterable(
            dispatcher_pool.map(submit_task, tasks, buffersize=2 * recognizer.threads)
        )
