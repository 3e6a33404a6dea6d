"""Searches of many recordings, which real sessions on the real node have made."""

import asyncio
import concurrent.futures
import statistics
import time

import psutil

from harness.native_exec import NativeExec, start_frame

from . import witness

RECORDERS = 4
RUNS = 5
PAGE = 100
INDEXING_TIMEOUT = 3600
# Lines of a log, with colours, words and identifiers that differ in each session.
OUTPUT = r"""BEGIN {
    srand(number)
    count = split("accepted closed retrying timeout upstream cache miss flush commit replica " \
                  "checkout invoice payment session worker queue shard lease token order", words)
    for (written = 0; written < size; written += length(line) + 2) {
        line = sprintf("%02d:%02d:%02d \033[32mINFO\033[0m %s %s /api/%s/%d id=%06x%06x %dms",
            rand() * 24, rand() * 60, rand() * 60, words[1 + int(rand() * count)],
            words[1 + int(rand() * count)], words[1 + int(rand() * count)], rand() * 100000,
            rand() * 16777216, rand() * 16777216, rand() * 900)
        print line
    }
    printf "$ rm -rf /var/%s-%d.\n", "lib", number
}"""
SEARCHES = [  # with the hits that each must have; at least so many, if several
    ("a command in the oldest recording", "rm -rf /var/lib-0.", 1),
    ("an identifier that is nowhere", "id=0123456789ab", 0),
    ("common words in an order that is nowhere", "commit flush miss cache", 0),
    ("a word that is everywhere", "timeout", 10),
]


def _record(api, alloc, number, size):
    with NativeExec(api) as session:
        session.send(start_frame(
            alloc, "awk", "-v", f"number={number}", "-v", f"size={size}", OUTPUT, Tty=True))
        assert session.wait() == 0, session.error


def _search(api, text, wanted):
    """The seconds until it has a page of lines, or has looked everywhere."""
    began, cursor, found = time.monotonic(), None, 0
    while cursor != "" and found < PAGE:
        page = api.get("/v1/sessions/search", text=text, cursor=cursor or "")
        assert not page["Unanswered"] and not page["Unindexed"], page
        cursor = page["NextCursor"]
        found += sum(hit["In"] == "output" for hit in page["Hits"])
    assert found == wanted or found >= wanted > 1, f"{found} hits for {text}"
    return time.monotonic() - began


def _await_index(api, last):
    deadline = time.monotonic() + INDEXING_TIMEOUT
    while True:
        page = api.get("/v1/sessions/search", text=f"/var/lib-{last}.")
        if page["Hits"] and not page["Unindexed"] and not page["Unanswered"]:
            return
        assert time.monotonic() < deadline, "timed out waiting for the index"
        time.sleep(1)


def _keys(state, delays):
    return [(f"keystroke {state}, median (ms)", 1000 * statistics.median(delays)),
            (f"keystroke {state}, worst (ms)", 1000 * max(delays))]


async def search(fleet, options):
    server, api, count = fleet.cluster.server, fleet.cluster.api, options.recordings
    size = int(options.recorded_mib * 2**20 / count)
    with concurrent.futures.ThreadPoolExecutor(RECORDERS) as pool:
        await asyncio.gather(*(
            asyncio.wrap_future(pool.submit(_record, fleet.api, fleet.alloc, number, size))
            for number in range(count)))
    label = f"{count:,} recordings, {options.recorded_mib:,.0f} MiB"

    await asyncio.to_thread(server.stop)
    for path in server.data_dir.glob("search.db*"):
        path.unlink()
    began = time.monotonic()
    await asyncio.to_thread(fleet.cluster.start_server, server)
    await asyncio.to_thread(fleet.cluster.holder, fleet.cluster.node)
    async with witness.typing(fleet) as indexing:
        await asyncio.to_thread(_await_index, api, count - 1)
    yield f"{label}: building the index from nothing (s)", time.monotonic() - began
    yield f"{label}: CPU for that, renderers too (s)", sum(
        psutil.Process(server.pid).cpu_times()[:4])
    yield f"{label}: the index (MiB)", (server.data_dir / "search.db").stat().st_size / 2**20

    async with witness.typing(fleet) as searching:
        for name, text, wanted in SEARCHES:
            cpu = fleet.cpu_seconds()
            seconds = [await asyncio.to_thread(_search, api, text, wanted) for _ in range(RUNS)]
            yield f"search for {name}, worst of {RUNS} (s)", max(seconds)
            yield f"search for {name}, server CPU (ms)", 1000 * (fleet.cpu_seconds() - cpu) / RUNS
    async with witness.typing(fleet) as resting:
        await asyncio.sleep(options.rest)
    for row in (*_keys("at rest", resting), *_keys("while searching", searching),
                *_keys("while indexing", indexing)):
        yield row
