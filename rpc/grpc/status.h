/* How a gRPC call ended, and how headers say so. No I/O. */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "base/vec.h"

enum grpc_code {
    GRPC_OK,
    GRPC_CANCELLED,
    GRPC_UNKNOWN,
    GRPC_INVALID_ARGUMENT,
    GRPC_DEADLINE_EXCEEDED,
    GRPC_NOT_FOUND,
    GRPC_ALREADY_EXISTS,
    GRPC_PERMISSION_DENIED,
    GRPC_RESOURCE_EXHAUSTED,
    GRPC_FAILED_PRECONDITION,
    GRPC_ABORTED,
    GRPC_OUT_OF_RANGE,
    GRPC_UNIMPLEMENTED,
    GRPC_INTERNAL,
    GRPC_UNAVAILABLE,
    GRPC_DATA_LOSS,
    GRPC_UNAUTHENTICATED,
};

/* Starts zeroed. */
struct grpc_status {
    enum grpc_code code;
    char message[400];  /* valid UTF-8 */
    struct buf details; /* a packed google.rpc.Status, or empty */
    bool known;         /* `code` has been set */
    bool cut_off;       /* the call broke off, and the peer gave no status */
    bool unsent;        /* the peer cannot have acted on the call, so it is safe to repeat */
};

PRINTF(3)
void grpc_status_set(struct grpc_status *status, enum grpc_code code, const char *format, ...);
/* Takes note of a header or trailer of a response, if it is about the status. */
void grpc_status_read(struct grpc_status *status, const char *name, const char *value);
/* Adds the names and values of the trailers that carry the status. */
void grpc_status_write(const struct grpc_status *status, struct strings *trailers);
/* The nearest code, and the same message. */
struct grpc_status grpc_status_of_error(const struct error *err);
void grpc_status_deinit(struct grpc_status *status);
