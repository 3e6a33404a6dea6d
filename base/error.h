/* The one error type. Fallible functions take it last and return -1 or NULL. */
#pragma once

#include "base/memory.h"

/* The values are HTTP statuses, so that a code crosses every protocol unchanged. */
enum error_code {
    ERR_INVALID = 400,
    ERR_DENIED = 403,
    ERR_NOT_FOUND = 404,
    ERR_METHOD = 405,
    ERR_CONFLICT = 409,
    ERR_GONE = 410,
    ERR_TOO_LARGE = 413,
    ERR_FULL = 429,
    ERR_FAILED = 500,
    ERR_UNSUPPORTED = 501,
    ERR_PROTOCOL = 502,        /* a peer broke the rules */
    ERR_UNAVAILABLE = 503,     /* nothing was done; another try may work */
    ERR_UNKNOWN_OUTCOME = 504, /* it may or may not have been done */
};

struct error {
    enum error_code code;
    char message[512]; /* valid UTF-8; nothing to free */
};

/* All return -1. */
PRINTF(3) int error_set(struct error *err, enum error_code code, const char *format, ...);
/* Prefixes the message: "<format>: <message>". */
PRINTF(2) int error_wrap(struct error *err, const char *format, ...);
/* "<format>: <text of errno>", as ERR_NOT_FOUND for ENOENT and ERR_FAILED otherwise. */
PRINTF(2) int error_errno(struct error *err, const char *format, ...);
