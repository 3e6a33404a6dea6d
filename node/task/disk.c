#include "node/task/disk.h"

#include <sys/statvfs.h>

#include "base/memory.h"

static double percent(uint64_t used, uint64_t left) {
    return used ? 100.0 * (double)used / (double)(used + left) : 0;
}

int disk_measure(const char *data_dir, struct disk_usage *usage, struct error *err) {
    AUTO_FREE char *path = xasprintf("%s/alloc", data_dir);
    struct statvfs disk;
    if (statvfs(path, &disk) < 0)
        return error_errno(err, "measure the disk of %s", path);
    *usage = (struct disk_usage){
        .size_bytes = (int64_t)(disk.f_blocks * disk.f_frsize),
        .used_bytes = (int64_t)((disk.f_blocks - disk.f_bfree) * disk.f_frsize),
        .available_bytes = (int64_t)(disk.f_bavail * disk.f_frsize),
        .used_percent = percent(disk.f_blocks - disk.f_bfree, disk.f_bavail),
        .inodes_percent = percent(disk.f_files - disk.f_ffree, disk.f_ffree),
    };
    return 0;
}
