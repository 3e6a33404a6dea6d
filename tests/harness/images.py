"""The root file systems of tasks in Nomad, made from Debian's static busybox."""

import dataclasses
import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

from .programs import DOCKER_ROOT

BUSYBOX = DOCKER_ROOT / "bin/busybox"


@dataclasses.dataclass(frozen=True)
class Image:
    """`applets` are those of busybox that /bin has; by default, all. `programs` are pairs of a
    name in /bin and a program of this machine, which is copied with its libraries if installed.
    `folders` of this machine are copied to the same path.
    """

    name: str
    applets: tuple = ()
    programs: tuple = ()
    folders: tuple = ()

    @property
    def reference(self):
        return f"orch-test/{self.name}:1"  # Nomad would pull the tag "latest"

    def build(self, root):
        for folder in "bin", "etc", "tmp", "usr":
            (root / folder).mkdir(parents=True)
        (root / "tmp").chmod(0o1777)
        (root / "usr/bin").symlink_to("../bin")
        (root / "etc/passwd").write_text(
            "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/nonexistent:/bin/false\n")
        (root / "etc/group").write_text("root:x:0:\nnogroup:x:65534:\n")
        for name, program in self.programs:
            if path := shutil.which(program):
                _copy_program(path, root, name)
        for folder in self.folders:
            shutil.copytree(folder, root / Path(folder).relative_to("/"), symlinks=True,
                            ignore=shutil.ignore_patterns("*.a", "test"), dirs_exist_ok=True)
        shutil.copy(BUSYBOX, root / "bin/busybox")
        every_applet = subprocess.check_output([BUSYBOX, "--list"], text=True).split()
        for applet in self.applets or every_applet:
            if not os.path.lexists(root / "bin" / applet):
                (root / "bin" / applet).symlink_to("busybox")


def _copy_program(path, root, name):
    shutil.copy(path, root / "bin" / name)
    for library in re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", path], text=True)):
        copy = root / Path(library).relative_to("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, copy)


BUSYBOX_IMAGE = Image("busybox", programs=(("printenv", "printenv"), ("rsync", "rsync")))
# The far ends of `scp -O`, git and Ansible.
TOOLS_IMAGE = Image("tools", folders=(sysconfig.get_path("stdlib"),), programs=(
    ("scp", "scp"), ("python3", "/usr/bin/python3"),
    *((name, "git") for name in ("git", "git-receive-pack", "git-upload-pack"))))
NO_SHELL_IMAGE = Image("no-shell", applets=("cat", "echo", "head", "sleep", "true"))
# Busybox's own shell would run its tar without a link in /bin.
NO_TAR_IMAGE = Image(
    "no-tar", programs=(("sh", "dash"),),
    applets=tuple("cat chmod dd echo head id ln ls mkdir mv rm sleep stat true uname wc".split()))
