/* Who makes a call: what their connection shows, and what their token proves. */
#pragma once

#include "auth/acl.h"
#include "auth/role.h"
#include "auth/token.h"

#define CALLER_NAME_BYTES 160

/* Each includes those before it. */
enum origin_trust {
    ORIGIN_UNKNOWN,
    ORIGIN_CERTIFIED,  /* has a verified client certificate */
    ORIGIN_SUDO_USER,  /* on this machine, and started the agent with sudo */
    ORIGIN_AGENT_USER, /* on this machine, and is root or the agent's own user */
};

/* What the user's connection proves about them, whatever token they bring. */
struct origin {
    enum origin_trust trust;
    char name[CALLER_NAME_BYTES]; /* "user 1000 on host1" or "certificate 3F:..."; or empty */
};

/* Whom work is charged to; see gateway/access/accounts.h. */
struct account {
    bool is_stranger;
    char name[CALLER_NAME_BYTES];
};

/* What the HTTP or RPC API knows of a caller before any token is judged. */
struct caller {
    char source[256]; /* the address that the user called from */
    struct origin origin;
    enum role role;        /* of the link that the call came on; ROLE_NONE over HTTP */
    struct rpc_peer *peer; /* that link, or NULL */
    struct usage *usage;   /* of the user's own connection, or NULL */
    bool is_forwarded;     /* by another server */
    bool is_internal;      /* this server itself, with a management token's rights */
};

/* The result of authenticating. */
struct principal {
    char *secret; /* as presented; empty with no token, or if only the accessor is known */
    char *accessor_id, *name; /* empty with no token, and with ACLs off */
    int64_t expires_at_ns;    /* 0 for never */
    bool is_management;       /* so is everybody, with ACLs off */
    bool has_no_rights;       /* known to hold no policy at all */
    /* Whose login made the token: "METHOD:CLAIM", and a name for people to read. Or both are empty,
     * and `why_no_person` is set. */
    char *person, *person_name, *why_no_person;
    /* Of a back end whose policies are not in the view: {name: rules}, or a string that says why
     * they cannot be had. The digest changes with them, and is empty if they were not asked for. */
    json_t *policies;
    char *policies_digest;
};

DECLARE_RECORD(principal)

/* With no token and no rights, for a back end to fill in. */
extern const struct principal nobody;

/* Whom the principal's use of the server is charged to; empty with no token. */
static inline const char *principal_account(const struct principal *principal) {
    return *principal->person ? principal->person : principal->accessor_id;
}

/* What a principal may do at this moment. Valid until the caller returns to the loop. */
struct rights {
    const struct token *token; /* NULL unless this server stores the principal's token */
    const struct acl *acl;
};
