/* The arguments of the three calls of a login, each of which takes some of them. */
#pragma once

struct login_request {
    char *method_name;
    char *redirect_uri, *client_nonce;
    char *state, *code, *issuer; /* what the provider has sent back */
    char *jwt;
};
