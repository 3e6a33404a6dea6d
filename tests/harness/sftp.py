"""A client of SFTP version 3 on a session of the kind `sftp`. Import it by name, as native_exec."""

import struct
import uuid

import msgpack

from . import native_exec as native
from .wait import wait_until

(INIT, VERSION, OPEN, CLOSE, READ, WRITE, LSTAT, FSTAT, SETSTAT, FSETSTAT, OPENDIR, READDIR, REMOVE,
 MKDIR, RMDIR, REALPATH, STAT, RENAME, READLINK, SYMLINK) = range(1, 21)
STATUS, HANDLE, DATA, NAME, ATTRS = range(101, 106)
EXTENDED, EXTENDED_REPLY = 200, 201
OK, END_OF_FILE, NO_SUCH_FILE, DENIED, FAILURE, BAD_MESSAGE, UNSUPPORTED = 0, 1, 2, 3, 4, 5, 8
TO_READ, TO_WRITE, CREATE, TRUNCATE = 1, 2, 8, 16
HAS_SIZE, HAS_OWNER, HAS_MODE = 1, 2, 4
CHUNK = 252 * 1024


class Long(int):
    """A number of 64 bits."""


def encode(field):
    if isinstance(field, int):
        return field.to_bytes(8 if isinstance(field, Long) else 4, "big")
    field = field if isinstance(field, bytes) else str(field).encode()
    return encode(len(field)) + field


def packet(kind, *fields):
    return encode(bytes([kind]) + b"".join(map(encode, (3, *fields))))


def first_string(data):
    return data[4:4 + int.from_bytes(data[:4], "big")]


class Sftp:
    """A context manager. `link` is the current NativeExec; further keywords are start fields."""

    def __init__(self, api, alloc, **fields):
        self.id, self.secret, self.attempt = str(uuid.uuid4()), str(uuid.uuid4()), 0
        self.link = native.NativeExec(api)
        self.link.send(native.start_frame(alloc, Kind="sftp", SessionID=self.id,
                                          ResumeSecret=self.secret, **fields))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if not self.link.ended:
            self.link.send(native.frame(native.HANG_UP))
        self.link.drop()

    def resume(self, api):
        """Goes on at that server, as soon as it keeps the session. Sends nothing again."""
        def attempt():
            self.attempt += 1
            link = native.NativeExec(api, path="/v1/exec/attach")
            link.sent, link.received, link.stdout = old.sent, old.received, old.stdout
            link.send(native.frame(native.START, msgpack.packb({
                "SessionID": self.id, "Resume": True, "ResumeSecret": self.secret,
                "Offset": old.received, "Attempt": self.attempt})))
            link.until(lambda: link.session_id or link.ended)
            return link if link.session_id else link.drop()

        old = self.link
        old.drop()
        self.link = wait_until(attempt, "the session to resume")

    def write_and_wait(self, data):
        """Until the session's home has it."""
        self.link.write(data)
        self.link.until(lambda: self.link.acknowledged == self.link.sent)

    def reply(self):
        """Its type, and what follows its ID."""
        out = self.link.stdout
        self.link.until(lambda: len(out) >= 4 + int.from_bytes(out[:4], "big") > 4)
        body = bytes(first_string(out))
        del out[:4 + len(body)]
        return body[0], body[5:]

    def call(self, wanted, *request):
        self.link.write(packet(*request))
        kind, rest = self.reply()
        assert kind == wanted, rest
        return rest

    def status(self, *request):
        return struct.unpack_from(">I", self.call(STATUS, *request))[0]

    def name(self, *request):
        return first_string(self.call(NAME, *request)[4:]).decode()

    def open(self, path, flags):
        return first_string(self.call(HANDLE, OPEN, path, flags, 0))

    def put(self, path, data):
        handle = self.open(path, TO_WRITE | CREATE | TRUNCATE)
        for at in range(0, len(data), CHUNK):
            assert self.status(WRITE, handle, Long(at), data[at:at + CHUNK]) == OK
        assert self.status(CLOSE, handle) == OK

    def get(self, path):
        handle, data = self.open(path, TO_READ), b""
        while True:
            self.link.write(packet(READ, handle, Long(len(data)), CHUNK))
            kind, rest = self.reply()
            if kind != DATA:
                assert (rest[3], self.status(CLOSE, handle)) == (END_OF_FILE, OK)
                return data
            data += first_string(rest)

    def refusal(self):
        """Waits for the session's end, and returns the error's status and cause."""
        self.link.wait()
        return self.link.error


def cross_requests(sftp, folder, move):
    """Calls move() within a request's length, within its path, and within the data of a write.
    Returns the operations and paths that the audit log must have.
    """
    request = packet(MKDIR, f"{folder}/made", 0)
    handle = sftp.open(f"{folder}/file", TO_WRITE | CREATE)
    decoy = packet(REMOVE, "decoy")
    write = packet(WRITE, handle, Long(0), decoy)
    for piece in request[:2], request[2:-6], request[-6:] + write[:-len(decoy)]:
        sftp.write_and_wait(piece)
        move()
        sftp.link.send(native.data_frame(1, b"\xff" * (sftp.link.sent - 1)))
    sftp.link.write(decoy)
    assert [sftp.reply()[1][3] for _ in range(2)] == [OK, OK]
    assert sftp.get(f"{folder}/file") == decoy
    assert sftp.status(RMDIR, f"{folder}/made") == OK
    return [("write", f"{folder}/file"), ("mkdir", f"{folder}/made"), ("read", f"{folder}/file"),
            ("rmdir", f"{folder}/made")]
