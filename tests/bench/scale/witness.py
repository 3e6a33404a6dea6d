"""Real sessions on the real node. They are timed in another process, as this one is busy."""

import asyncio
import contextlib
import multiprocessing
import time

from harness.native_exec import NativeExec, start_frame

KEY_PAUSE = 0.01


def _type(api, alloc, parent):
    delays = []
    with NativeExec(api) as session:
        session.send(start_frame(alloc, "cat", Tty=True))
        session.until(lambda: session.session_id)
        parent.send("ready")
        while not delays or not parent.poll(KEY_PAUSE):
            began = time.perf_counter()
            session.write(b"x")
            session.until(lambda: len(session.stdout) > len(delays))
            delays.append(time.perf_counter() - began)
    parent.send(delays)


def _start_execs(api, alloc, count, parent):
    delays = []
    for _ in range(count):
        with NativeExec(api) as session:
            began = time.perf_counter()
            session.send(start_frame(alloc, "true"))
            assert session.wait() == 0, session.error
            delays.append(time.perf_counter() - began)
    parent.send(delays)


@contextlib.contextmanager
def _child(work, *args):
    context = multiprocessing.get_context("spawn")  # a fork would hold every connection open
    ours, theirs = context.Pipe()
    process = context.Process(target=work, args=(*args, theirs))
    process.start()
    theirs.close()
    try:
        yield ours
    finally:
        process.kill()
        process.join()


@contextlib.asynccontextmanager
async def typing(fleet):
    """Yields a list that afterwards has the seconds which each key took to echo."""
    delays = []
    with _child(_type, fleet.api, fleet.alloc) as child:
        await asyncio.to_thread(child.recv)
        yield delays
        child.send("stop")
        delays += await asyncio.to_thread(child.recv)


async def exec_seconds(fleet, count):
    """For each run of `true`, from the start frame to the close."""
    with _child(_start_execs, fleet.api, fleet.alloc, count) as child:
        return await asyncio.to_thread(child.recv)
