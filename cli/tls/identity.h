/* A certificate and its private key: making, loading and saving them. */
#pragma once

#include <openssl/x509v3.h>

#include "base/error.h"

#define CA_STEM "nomad-agent-ca"
#define MAX_DAYS 36500

struct identity {
    X509 *certificate;
    EVP_PKEY *key;
};

struct identity_request {
    const char *common_name;
    int64_t days;
    const struct identity *issuer; /* NULL makes a CA, which signs itself */
    GENERAL_NAMES *names;          /* with an issuer */
    bool serves;                   /* with an issuer: it may also accept connections */
};

/* An identity starts zeroed. Deinit it even after a failure. */
MUST_USE int identity_make(struct identity *identity, const struct identity_request *request,
                           struct error *err);
MUST_USE int identity_load_ca(struct identity *ca, const char *certificate_path,
                              const char *key_path, struct error *err);
/* Writes <stem>.pem and <stem>-key.pem, both or neither, and says so. Never replaces a file. */
MUST_USE int identity_save(const struct identity *identity, const char *stem, struct error *err);
void identity_deinit(struct identity *identity);
