/* The token that `orch login` keeps. Each address has a file of its own, which is replaced whole,
 * so logins side by side need no lock. */
#pragma once

#include "base/record.h"
#include "net/address.h"

struct saved_login {
    char *accessor_id, *secret;
    char *region;          /* that the login named; empty for the agent's own */
    int64_t expiration_ns; /* 0 for never */
};

DECLARE_RECORD(saved_login)

/* To free. NULL if the environment names no folder for it. */
char *saved_login_path(const struct address *address, bool uses_tls, const char *path_prefix);
/* ERR_NOT_FOUND if there is none. Refuses a file that another user could read or have written. */
MUST_USE struct saved_login *saved_login_read(const char *path, struct error *err);
/* Makes the folder of `path`. */
MUST_USE int saved_login_prepare(const char *path, struct error *err);
MUST_USE int saved_login_write(const char *path, const struct saved_login *login,
                               struct error *err);
/* By this machine's clock. */
bool saved_login_has_expired(const struct saved_login *login);
