/* Which of an allocation's files a server asks its node for. */
#pragma once

#include "base/record.h"

#define FILES_METHOD_PREFIX "Files."
#define FILES_LIST_METHOD FILES_METHOD_PREFIX "List"
#define FILES_STAT_METHOD FILES_METHOD_PREFIX "Stat"
#define FILES_READ_METHOD FILES_METHOD_PREFIX "Read"     /* the bytes alone */
#define FILES_STREAM_METHOD FILES_METHOD_PREFIX "Stream" /* with their places, and may follow */
/* A node that has these methods has this attribute. */
#define FILES_ATTRIBUTE "orch.files"
/* So many entries with the longest names still fit in a node's reply. */
#define FILES_MAX_ENTRIES 5000

struct file_query {
    char *alloc_id, *path;

    /* Of a listing: a page of the names that sort behind `after`. With no size, all or an error. */
    char *after;
    int64_t page_size;

    /* Of a read. `offset` counts from the "start" or the "end", or, to resume, from the start of
     * the "file" with `file_number`, which is then read up to `end`. */
    char *origin;
    int64_t offset, file_number, end;
    int64_t limit; /* in bytes; 0 for none */
    bool follow;
    bool until_dead; /* ends following once the allocation has ended */
    bool is_plain;   /* the caller wants the bytes alone */
};

DECLARE_RECORD(file_query)
