"""A node that runs nothing, but says all that the files in node/link and a session would."""

import asyncio
import secrets
import struct
import time
import uuid

import msgpack

from harness.native_exec import ACK, DATA, PLACE, STARTED, STDOUT, ack_frame, data_frame, frame
from harness.rpc import MULTIPLEX, TLS

from .link import Link
from .wire import Redial

DATACENTER = "simulated"
REGISTER_TIMEOUT = 15
WATCH_NS = 300 * 10**9
FETCH_BATCH, REPORT_BATCH = 64, 32
ENTRY = 15
ENTRY_HEAD = struct.Struct(">QQH")  # offset, milliseconds, kind
ENTRY_STATE = 4
PROGRESS = 60
PROMPT = b"$ "


def batches(items, size):
    return (items[at:at + size] for at in range(0, len(items), size))


class Session:
    """A terminal that shows a prompt and echoes."""

    def __init__(self, order):
        self.info, self._terms = order["Session"], order["Terms"]
        self._attached = [f"{order['Visitor']['Name']} (own)"]
        self._began = time.monotonic()
        self._output, self._received = b"", 0
        self._entries, self._next_entry = {}, 0
        self._owner = self._journal = self._progress = None

    def greet(self, stream):
        self._owner, stream.on_frame = stream, self._on_input
        fields = {name: self.info[name] for name in (
            "AllocID", "Task", "Tty", "Rows", "Columns", "Recorded", "InputRecorded")}
        stream.write(frame(STARTED, msgpack.packb({
            "SessionID": self.info["ID"], "Mode": "own", "Attached": self._attached,
            **fields, **self._terms})))

    def resume(self, stream, offset):
        self.greet(stream)
        stream.write(ack_frame(self._received))
        if self._output[offset:]:
            stream.write(data_frame(offset, self._output[offset:], STDOUT))
        self._note_state()

    def lose_owner(self):
        if self._owner:
            self._owner = None
            self._note_state()

    def call_keeper(self, link):
        self._journal = link.open_stream("Exec.Journal", self._on_keeper, Session=self.info)
        for entry in self._entries.values():
            self._journal.write(entry)
        self._note_state()

    def show(self, data):
        self._owner.write(data_frame(len(self._output), data, STDOUT))
        self._output += data
        self._note(STDOUT, data)
        if not self._progress:
            self._progress = asyncio.get_running_loop().call_later(PROGRESS, self._note_state)

    def _on_input(self, kind, rest):
        if kind == DATA and PLACE.unpack_from(rest)[0] == self._received:
            self._received += len(rest) - PLACE.size
            self.show(rest[PLACE.size:])
            self._owner.write(ack_frame(self._received))

    def _on_keeper(self, kind, rest):
        assert kind == ACK, f"the keeper sent frame {kind}: {rest}"
        safe = int.from_bytes(rest, "big")
        self._entries = {at: entry for at, entry in self._entries.items() if at >= safe}

    def _note(self, kind, data):
        head = ENTRY_HEAD.pack(self._next_entry, int((time.monotonic() - self._began) * 1000), kind)
        entry = self._entries[self._next_entry] = frame(ENTRY, head + data)
        self._next_entry += 1
        self._journal.write(entry)

    def _note_state(self):
        if self._progress:
            self._progress.cancel()
        self._progress = None
        self._note(ENTRY_STATE, msgpack.packb({
            "State": "running" if self._owner else "reconnecting",
            "Attached": self._attached if self._owner else [], "BytesIn": self._received,
            "BytesOut": len(self._output), "ExitCode": -1, "Cause": ""}))


def running(alloc):
    """The report on an allocation whose tasks have started."""
    events = [{"Type": kind, "DisplayMessage": message, "Time": time.time_ns()}
              for kind, message in [("Received", "Task received by client"),
                                    ("Task Setup", "Building Task Directory"),
                                    ("Started", "Task started by client")]]
    state = {"State": "running", "StartedAt": time.strftime("%FT%TZ"), "Events": events}
    tasks = alloc.pop("Job")["TaskGroups"][0]["Tasks"]
    return {**alloc, "ClientStatus": "running", "ClientDescription": "Tasks are running",
            "TaskStates": {task["Name"]: state for task in tasks}}


class Node:
    """`description` is that of a real node. It `is_settled` while the server has all its reports.
    `wakes` counts the answers to its blocking query.
    """

    def __init__(self, name, description, port, context):
        self.name = name
        self._description = {
            **description, "ID": str(uuid.uuid4()), "Name": name, "Datacenter": DATACENTER}
        self._secret = secrets.token_hex(18)
        self._port, self._context = port, context
        self._link, self._redial = None, Redial()
        self.allocs, self._sessions = {}, {}
        self.is_settled, self.wakes = False, 0

    def drop_link(self):
        self.is_settled = False
        self._link.close()

    async def run(self):
        while True:
            link = self._link = Link(self._on_stream)
            try:
                await self._register(link)
                self._redial.succeed()
                self._redial.session = self._redial.session or link.session
                await asyncio.gather(self._watch_servers(link), self._sync(link))
            except OSError:
                pass
            finally:
                self.drop_link()
            for session in self._sessions.values():
                session.lose_owner()
            await self._redial.pause()

    async def _register(self, link):
        async with self._redial.timeout():
            await link.dial(self._port, self._context, self._redial.session, TLS)
        link.write(MULTIPLEX)
        link.keep_alive()
        async with asyncio.timeout(REGISTER_TIMEOUT):
            await link.call("Node.Register", Node=self._description, SecretID=self._secret,
                            Region="global", Sessions=list(self._sessions))
        for session in self._sessions.values():
            session.call_keeper(link)

    async def _watch_servers(self, link):
        index = 0
        while True:
            index = (await link.call("Node.GetServers", MinQueryIndex=index))["Index"]

    async def _sync(self, link):
        index = 0
        await self._report(link, list(self.allocs.values()))
        while True:
            reply = await link.call(
                "Node.GetClientAllocs", MinQueryIndex=index, MaxQueryTime=WATCH_NS)
            index = reply["Index"]
            self.wakes += 1
            wanted = [each for each in reply["Allocs"] if each not in self.allocs]
            self.is_settled = not wanted
            for ids in batches(wanted, FETCH_BATCH):
                fetched = (await link.call("Alloc.GetAllocs", AllocIDs=ids))["Allocs"]
                started = list(map(running, fetched))
                self.allocs.update((alloc["ID"], alloc) for alloc in started)
                await self._report(link, started)

    async def _report(self, link, allocs):
        for batch in batches(allocs, REPORT_BATCH):
            await link.call("Node.UpdateAlloc", Alloc=batch)

    def _on_stream(self, stream, header, args):
        stream.write(msgpack.packb({"Error": ""}))
        stream.widen()
        if header["Method"] == "Exec.Attach":
            self._sessions[args["SessionID"]].resume(stream, args["Visitor"]["Offset"])
            return
        session = self._sessions[args["Session"]["ID"]] = Session(args)
        session.greet(stream)
        session.call_keeper(stream.link)
        session.show(PROMPT)
