/* What both ends of Nomad's RPC protocol agree on. */
#pragma once

#include "net/channel.h"
#include "rpc/pack.h"

#define RPC_PORT 4647
#define RPC_MAX_REQUEST_BYTES (4 * MIB)

/* The first byte of a connection or a stream. */
enum rpc_mode {
    RPC_UNARY = 1,
    RPC_TLS = 4,
    RPC_STREAMING = 5,
    RPC_MULTIPLEX = 6
};

/* Writes one value, and releases it. */
void rpc_write(struct channel *channel, json_t *value);

/* Errors travel as text. `rpc_error_text` is to free. */
char *rpc_error_text(const struct error *err);
int rpc_error_parse(const char *text, struct error *err);
/* Sets `err` to what a peer has reported; the message is never empty. Returns -1. */
int rpc_error_of_peer(struct error *err, enum error_code code, const char *text);
