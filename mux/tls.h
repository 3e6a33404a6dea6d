/* TLS contexts made from PEM files. */
#pragma once

#include <openssl/types.h>

#include "base/error.h"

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
