"""Collects what the sanitizers report, also from processes whose output nobody reads."""

import atexit
import functools
import re
import shutil
import tempfile
from pathlib import Path

_REPORT = re.compile(rb"==ERROR: \w+Sanitizer|\.[ch]:\d+:\d+: runtime error: ")


@functools.cache
def _directory():
    path = Path(tempfile.mkdtemp(prefix="orch-sanitizers-"))
    path.chmod(0o1777)  # a child may have changed its user by the time that it reports
    atexit.register(shutil.rmtree, path)
    return path


def environment():
    common = f"halt_on_error=1:exitcode=99:log_path={_directory()}/report"
    return {"ASAN_OPTIONS": common, "UBSAN_OPTIONS": f"{common}:print_stacktrace=1"}


def check_output(output):
    """For stderr, where GCC's UBSan writes in spite of log_path when ASan is linked too."""
    if match := _REPORT.search(output or b""):
        raise AssertionError(output[match.start():].decode(errors="replace"))


def check_reports():
    """Fails if any process has written a report since the last call."""
    reports = []
    for path in _directory().iterdir():
        reports.append(path.read_bytes())
        path.unlink()
    check_output(b"\n".join(reports))
