/* Real connections on loopback, and certificates for them. */
#pragma once

#include "tests/unit/channels.h"

#include <openssl/ssl.h>
#include <stdio.h>

#include "base/file.h"
#include "cli/tls/identity.h"
#include "net/link.h"
#include "net/listener.h"

static inline struct listener *listen_on_loopback(struct address *address) {
    struct error err;
    *address = (struct address){.host = "127.0.0.1"};
    struct listener *listener = listener_open(address, &err);
    assert_non_null(listener);
    return listener;
}

static inline void keep_socket(void *ctx, int fd) {
    *(int *)ctx = fd;
}

/* Waits for one connection, and closes the listener. */
static inline int accept_one(struct listener *listener) {
    int fd = -1;
    listener_accept(listener, keep_socket, &fd);
    RUN_UNTIL(fd >= 0);
    listener_close(listener);
    return fd;
}

static inline void make_ca(struct identity *ca) {
    struct error err;
    struct identity_request request = {.common_name = "test CA", .days = 1};
    assert_int_equal(identity_make(ca, &request, &err), 0);
}

/* A context that trusts `trusted`, and has a certificate of `issuer` for `name`. */
static inline SSL_CTX *make_context(const struct identity *trusted, const struct identity *issuer,
                                    const char *name, enum tls_use use) {
    struct error err;
    CLEANUP(identity_deinit) struct identity own = {0};
    struct identity_request request = {name, 1, issuer, GENERAL_NAMES_new(), true};
    sk_GENERAL_NAME_push(request.names, a2i_GENERAL_NAME(NULL, NULL, NULL, GEN_DNS, name, 0));
    assert_int_equal(identity_make(&own, &request, &err), 0);
    GENERAL_NAMES_free(request.names);

    char directory[] = "/tmp/orch-test-XXXXXX";
    assert_non_null(mkdtemp(directory));
    AUTO_FREE char *ca = xasprintf("%s/ca", directory), *stem = xasprintf("%s/own", directory);
    assert_int_equal(identity_save(trusted, ca, &err), 0);
    assert_int_equal(identity_save(&own, stem, &err), 0);
    AUTO_FREE char *ca_file = xasprintf("%s.pem", ca), *cert_file = xasprintf("%s.pem", stem);
    AUTO_FREE char *key_file = xasprintf("%s-key.pem", stem);
    SSL_CTX *context =
        tls_context_new(&(struct tls_files){ca_file, cert_file, key_file}, use, &err);
    assert_non_null(context);
    assert_int_equal(directory_remove(directory, &err), 0);
    return context;
}

static inline void context_freep(SSL_CTX **context) {
    SSL_CTX_free(*context);
}

#define AUTO_CONTEXT CLEANUP(context_freep)
