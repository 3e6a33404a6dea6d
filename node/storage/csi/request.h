/* One call to a CSI plugin: the parts of its message, and what its failure means. */
#pragma once

#include "model/volume/csi.h"
#include "node/storage/csi/csi.pb-c.h"
#include "rpc/grpc/client.h"
#include "rpc/grpc/types.h"

/* A protobuf message under construction: owns its parts until it has been sent. The parts borrow
 * their strings. Starts zeroed. */
struct draft {
    struct vec parts;
    struct strings sensitive; /* the secrets and mount flags among them */
};

void draft_clear(struct draft *draft);
/* An empty message of that type. */
void *draft_message(struct draft *draft, const ProtobufCMessageDescriptor *type);
void *draft_array(struct draft *draft, size_t count);
/* These two return the entries of a map, and set their count. */
Pb__Pair **draft_map(struct draft *draft, const struct string_map *map, size_t *count);
Pb__Pair **draft_secrets(struct draft *draft, const struct string_map *secrets, size_t *count);
Csi__Capability *draft_capability(struct draft *draft, const struct csi_volume *volume,
                                  const char *access_mode, const char *attachment_mode);
/* Adds the volume's secrets and mount flags: a plugin may quote those of an earlier call. */
void sensitive_add_volume(struct strings *sensitive, const struct csi_volume *volume);
/* A printable copy of a plugin's text, with everything in `sensitive` redacted. To free. */
char *redact(const struct strings *sensitive, const char *text);

struct csi_method {
    struct grpc_method grpc;
    bool deletes; /* NOT_FOUND is success, with no reply */
    bool lists;   /* ABORTED is a stale token */
};

/* `reply` is borrowed. */
typedef void csi_done_fn(void *ctx, const void *reply, const struct error *err);
/* Calls `done` once, unless it is cancelled before. Borrows `sensitive` until then. */
struct csi_request *csi_request_send(struct grpc_connection *connection,
                                     const struct csi_method *method, const void *message,
                                     const struct strings *sensitive, uint64_t timeout_ms,
                                     csi_done_fn *done, void *ctx);
/* Takes NULL. */
void csi_request_cancel(struct csi_request *request);
