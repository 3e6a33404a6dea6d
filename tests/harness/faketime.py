"""Gives an agent a clock that the test sets."""

import glob

from . import sanitizers


def environment(clock_file, with_monotonic=False):
    """`clock_file` holds the time or an offset, in libfaketime's format, and may change."""
    library, = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    # Or ASan's allocator reads the clock while libfaketime is starting, and both wait.
    asan = f"{sanitizers.environment()['ASAN_OPTIONS']}:allocator_release_to_os_interval_ms=-1"
    return {"LD_PRELOAD": library, "ASAN_OPTIONS": asan, "FAKETIME_NO_CACHE": "1",
            "FAKETIME_TIMESTAMP_FILE": str(clock_file),
            "FAKETIME_DONT_FAKE_MONOTONIC": "0" if with_monotonic else "1"}
