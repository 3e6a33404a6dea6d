/* One TLS connection with no I/O of its own: plain bytes in, records out, and the reverse. */
#pragma once

#include "base/buf.h"
#include "net/tls.h"

#define TLS_RECORD_BYTES (16 * KIB)

struct cipher {
    SSL *ssl;
    struct buf *wire;     /* where records go */
    struct buf plain;     /* less than a record, or all that waits for the handshake */
    struct span incoming; /* during cipher_decrypt */
    bool established, peer_finished;
};

/* With a `server_name` it dials and verifies that name; with NULL it accepts. `alpn` is the one
 * protocol to offer, or NULL. */
void cipher_init(struct cipher *cipher, SSL_CTX *context, const char *server_name, const char *alpn,
                 struct buf *wire);
void cipher_deinit(struct cipher *cipher);
/* Writes whole records; cipher_flush writes the rest. */
void cipher_encrypt(struct cipher *cipher, struct span data);
void cipher_flush(struct cipher *cipher);
/* Flushes, and tells the peer that nothing follows. */
void cipher_finish(struct cipher *cipher);
/* Takes all of `records`, which also drives the handshake. `out` must hold that much and one
 * record more. `*out_len` holds what came before a failure too. */
MUST_USE int cipher_decrypt(struct cipher *cipher, struct span records, uint8_t *out,
                            size_t *out_len, struct error *err);
