/* The unary calls that pass through to Nomad. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

struct nomad_argument {
    const char *key;
    json_type type; /* JSON_TRUE for a boolean */
};

struct nomad_method {
    const char *name;
    struct nomad_argument arguments[3]; /* beside those that every query has */
    const char *reply_key;              /* NULL if the reply is the result */
    bool is_list;
    bool lists_uuids;    /* Nomad takes only whole bytes of them as a prefix */
    bool names_token;    /* the caller's token is also the argument "SecretID" */
    const char *missing; /* the 404 for a nil result; without it, nil is null */
    /* Optional: changes the result, or each entry of a list, into what HTTP shows. */
    void (*translate)(json_t *object);
};

/* NULL if the call does not pass through. */
const struct nomad_method *nomad_method_named(const char *name);
