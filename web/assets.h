/* The files of the browser terminal. They are constant data, read from disk only when served. */
#pragma once

#include <stddef.h>

struct web_asset {
    const char *name, *content_type;
    const char *etag; /* with its quotes */
    size_t size;
    const char *bytes;
};

/* Ends with a row that has no name. bundle.js writes it. */
extern const struct web_asset web_assets[];
