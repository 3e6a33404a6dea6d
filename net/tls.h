/* TLS contexts made from PEM files, which can be read again while connections go on.
 *
 * TLS 1.3 sessions are resumed from tickets, which spares both ends their signatures and still
 * exchanges a new key. A ticket outlasts a restart, but no change of either end's files and no
 * expiry in either chain. The peer's certificate is known on a resumed connection too.
 */
#pragma once

#include <openssl/types.h>

#include "base/error.h"
#include "base/vec.h"

/* Each is a path, or empty. `ca_file` may be a folder of such files. */
struct tls_files {
    char *ca_file, *cert_file, *key_file;
};

enum tls_use {
    TLS_DIAL,          /* verifies the peer, against the system's CAs if there is no ca_file */
    TLS_DIAL_INSECURE, /* verifies nothing */
    TLS_ACCEPT,
    TLS_ACCEPT_MUTUAL, /* demands a certificate of the CA */
};

/* Refuses a certificate that is not valid at this time. Free it with SSL_CTX_free. */
MUST_USE SSL_CTX *tls_context_new(const struct tls_files *files, enum tls_use use,
                                  struct error *err);
/* Uses the context's files as they were last read. */
SSL *tls_connection_new(SSL_CTX *context);
/* Offers the context's last session, if that was verified for the name that `ssl` now expects. */
void tls_offer_session(SSL *ssl);

typedef int tls_check_fn(const void *ctx, const struct tls_files *files, const SSL_CTX *loaded,
                         struct error *err);
/* From now on, files must also pass this whenever they are read. NULL for no check. */
void tls_set_check(tls_check_fn *check, const void *ctx);
/* Reads the files of every context of this process again, for the connections to come. If any
 * fails, none changes. Returns the number of contexts, or -1. */
MUST_USE int tls_reload(struct error *err);

/* Sets `err` to why OpenSSL last failed; `ssl` may be NULL. Returns -1. */
int tls_error(const SSL *ssl, struct error *err);
/* Adds the certificate's DNS names and common name. Takes NULL. */
void tls_names(const X509 *certificate, struct strings *names);
/* The certificate's names and dates, for a message. To free. */
char *tls_describe(const X509 *certificate);
