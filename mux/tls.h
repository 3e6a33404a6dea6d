/* TLS contexts made from PEM files. */
#pragma once

#include <openssl/types.h>

#include "base/error.h"
#include "base/vec.h"

/* Each is a path, or empty. */
struct tls_files {
    char *ca_file, *cert_file, *key_file;
};

enum tls_use {
    TLS_DIAL,          /* verifies the peer, against the system's CAs if there is no ca_file */
    TLS_DIAL_INSECURE, /* verifies nothing */
    TLS_ACCEPT,
    TLS_ACCEPT_MUTUAL, /* demands a certificate of the CA */
};

/* Free it with SSL_CTX_free. */
MUST_USE SSL_CTX *tls_context_new(const struct tls_files *files, enum tls_use use,
                                  struct error *err);

/* Sets `err` to why OpenSSL last failed; `ssl` may be NULL. Returns -1. */
int tls_error(const SSL *ssl, struct error *err);
/* Adds the DNS names and the common name of the peer's verified certificate. */
void tls_peer_names(const SSL *ssl, struct strings *names);
