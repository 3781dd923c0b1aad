"""killed_recipe.py COMMAND…: run it on two processes, unbroken, and then with a kill in each stage.

The processes are forked, since starting Python takes longer than the whole run.
"""

import multiprocessing
import os
import signal
import socket
import sys
from multiprocessing.connection import wait
from pathlib import Path

import datasets
from transformers import T5ForConditionalGeneration

from speakgr.cli import main
from speakgr.data import doc2query
from speakgr.data.readers import subsets
from speakgr.runs import indexing
from speakgr.training import loop

# Each stage is killed at this call, counted over both processes and all attempts.
KILLS = [("stream", 5), ("embed", 5), ("generate", 5), ("step", 6), ("step", 12), ("step", 22)]
indexing.CHUNK = 4
doc2query.SAMPLES = 8
doc2query.DRAWS = 1


def work(rank, port, out, kill):
    def counted(stage, plain):
        def call(*arguments, **options):
            with Path(f"{out}.calls").open("a") as calls:
                print(stage, file=calls)
            if kill[0] == stage and Path(f"{out}.calls").read_text().count(stage) >= kill[1]:
                os.kill(os.getpid(), signal.SIGKILL)
            return plain(*arguments, **options)

        return call

    open_embedder = indexing.open_embedder
    subsets.write_jsonl = counted("stream", subsets.write_jsonl)
    indexing.open_embedder = lambda config: counted("embed", open_embedder(config))
    T5ForConditionalGeneration.generate = counted("generate", T5ForConditionalGeneration.generate)
    loop.take_step = counted("step", loop.take_step)
    datasets.config.HF_DATASETS_CACHE = Path(f"{out}.cache")
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2}
    place |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    os.environ.update({name: str(value) for name, value in place.items()})
    status = main([*sys.argv[1:], "--out", out])
    loop.processes.gather(None)  # a forked process ends without a farewell to the other
    sys.exit(status)


def attempt(out, kill=("nothing", 0)):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=work, args=(rank, port, out, kill)) for rank in (0, 1)]
    for worker in workers:
        worker.start()
    wait([worker.sentinel for worker in workers])
    for worker in workers:
        if kill in KILLS:
            worker.kill()  # as torchrun does
        worker.join()
    return [worker.exitcode for worker in workers]


assert attempt("unbroken") == [0, 0]
for kill in KILLS:
    assert -signal.SIGKILL in attempt("broken", kill)
    assert Path("broken.calls").read_text().count(kill[0]) >= kill[1]
assert attempt("broken") == [0, 0]
