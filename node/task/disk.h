#pragma once

#include "base/error.h"

struct disk_usage {
    int64_t size_bytes, used_bytes, available_bytes;
    double used_percent, inodes_percent;
};

/* Of the file system that holds a node's allocations. Blocks. */
MUST_USE int disk_measure(const char *data_dir, struct disk_usage *usage, struct error *err);
