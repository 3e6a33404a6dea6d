"""MinIO on loopback, with TLS, as an archive.

    with S3() as s3:
        archive = s3.archive()
        cluster.add_server(archive.settings(), env=s3.env)
"""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote

from .certificates import Authority
from .jobs import unique
from .ports import Port
from .programs import CACHE, environment
from .wait import TIMEOUT, wait_until

REGION, USER, SECRET = "north-7", "archivist", "a/secret+of:the-archive"


def find_minio():
    path = Path(os.environ.get("MINIO_BINARY", CACHE / "minio-server-2025.01.20/bin/minio"))
    return path if path.exists() else None


class S3:
    def __enter__(self):
        with contextlib.ExitStack() as self._stack:
            self.directory = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
            self.port = self._stack.enter_context(contextlib.closing(Port()))
            authority = Authority(self.directory / "tls")
            (self.directory / "certs").mkdir()
            for path, name in zip(authority.issue("server"), ("public.crt", "private.key")):
                shutil.copy(path, self.directory / "certs" / name)
            self.env = {"AWS_ACCESS_KEY_ID": USER, "AWS_SECRET_ACCESS_KEY": SECRET,
                        "AWS_REGION": REGION, "AWS_CA_BUNDLE": str(authority.ca_file)}
            self._stack.callback(self._kill)
            self._start()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def _start(self):
        variables = {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_UPDATE": "off",
                     "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off", "MINIO_CI_CD": "on",
                     "MINIO_SITE_REGION": REGION, "HOME": str(self.directory)}
        with (self.directory / "log").open("a") as log:
            self._process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", find_minio(), "server", "--quiet", "--address",
                 self.port.address, "--certs-dir", self.directory / "certs",
                 self.directory / "data"],
                env=environment(variables), stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        wait_until(lambda: self.request("PUT", "bucket")[0] in (200, 409), "MinIO")

    def _kill(self):
        self._process.kill()
        self._process.wait()

    @contextlib.contextmanager
    def down(self):
        self._kill()
        try:
            yield
        finally:
            self._start()

    def request(self, method, path, body=None, service="s3"):
        """Returns the status and the body."""
        words = ["curl", "-s", "-X", method, "--cacert", self.env["AWS_CA_BUNDLE"],
                 "-w", "%{http_code}", "-u", f"{USER}:{SECRET}",
                 "--aws-sigv4", f"aws:amz:{REGION}:{service}"]
        if service == "s3":
            words += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        if body is not None:
            words += ["--data-binary", "@-"]
        output = subprocess.run([*words, f"https://{self.port.address}/{path}"], input=body,
                                env=environment(), capture_output=True, timeout=TIMEOUT).stdout
        return int(output[-3:]), output[:-3]

    def temporary_env(self):
        """Credentials with a session token."""
        reply = self.request("POST", "", b"Action=AssumeRole&Version=2011-06-15", "sts")[1].decode()
        names = {"AWS_ACCESS_KEY_ID": "AccessKeyId", "AWS_SECRET_ACCESS_KEY": "SecretAccessKey",
                 "AWS_SESSION_TOKEN": "SessionToken"}
        return self.env | {name: re.search(f"<{tag}>(.*?)<", reply)[1]
                           for name, tag in names.items()}

    def archive(self):
        return Archive(self)


class Archive:
    """A prefix of its own. Keys are below that."""

    def __init__(self, s3):
        self._s3, self._prefix = s3, f"of/{unique('test')}/"

    def settings(self, more=""):
        url = f"https://{self._s3.port.address}/bucket/{self._prefix[:-1]}"
        return f'recording {{\n{more}\narchive {{ url = "{url}" }}\n}}\n'

    def keys(self, prefix=""):
        query = f"list-type=2&prefix={quote(self._prefix + prefix, safe='')}"
        return re.findall(f"<Key>{self._prefix}(.*?)<", self._ask("GET", f"?{query}").decode())

    def get(self, key):
        return self._ask("GET", f"/{self._prefix}{key}")

    def put(self, key, content):
        self._ask("PUT", f"/{self._prefix}{key}", content)

    def delete(self, key):
        self._ask("DELETE", f"/{self._prefix}{key}")

    def _ask(self, method, path, body=None):
        status, reply = self._s3.request(method, f"bucket{path}", body)
        assert status in (200, 204), reply
        return reply
