/* Puts a recording's files together again from the archive's pieces. It blocks. */
#pragma once

#include "gateway/audit/archive/s3.h"
#include "gateway/audit/recording/disk.h"

/* For one thread at a time. Set `s3`, and zero the rest. */
struct downloader {
    struct s3 s3;
    /* A file is read for several pages in a row. */
    char *last_key;
    struct buf last_file;
};

void downloader_deinit(struct downloader *downloader);
/* Gives what disk_read would if the files were on disk. */
void download_excerpt(struct downloader *downloader, const char *recording_name, int64_t from,
                      struct excerpt *excerpt);
