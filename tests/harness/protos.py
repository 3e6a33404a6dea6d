"""Python classes for the messages in the repository's .proto files."""

import functools
import subprocess
import tempfile
import types
from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

ROOT = Path(__file__).resolve().parents[2]


@functools.cache
def load(*paths):
    """The messages of these files and their imports, by package:

    drv = load("node/task/plugin/driver.proto").drv
    drv.TaskId(task_id="a")
    """
    with tempfile.NamedTemporaryFile() as output:
        subprocess.run(["protoc", f"--proto_path={ROOT}", "--include_imports",
                        f"--descriptor_set_out={output.name}", *paths], check=True)
        files = descriptor_pb2.FileDescriptorSet.FromString(output.read()).file
    pool = descriptor_pool.DescriptorPool()
    for file in files:
        pool.Add(file)
    packages = {}
    classes = message_factory.MessageFactory(pool).GetMessages([file.name for file in files])
    for message in classes.values():
        package = packages.setdefault(message.DESCRIPTOR.file.package, types.SimpleNamespace())
        setattr(package, message.DESCRIPTOR.name, message)
    return types.SimpleNamespace(**packages)
