#include "gateway/backend/orch/backend.h"
#include "gateway/backend/orch/login/login.h"
#include "gateway/backend/orch/login/request.h"

/* A login may wait for the provider several times. */
#define LOGIN_TIMEOUT_MS 65000

#define TEXT(member, key) FIELD(login_request, member, key, FIELD_STRING)

static const struct field auth_url_fields[] = {
    TEXT(method_name, "AuthMethodName"),
    TEXT(redirect_uri, "RedirectURI"),
    TEXT(client_nonce, "ClientNonce"),
};
static const struct record_type auth_url_type = RECORD_TYPE(login_request, auth_url_fields);

static const struct field complete_fields[] = {
    TEXT(method_name, "AuthMethodName"),
    TEXT(redirect_uri, "RedirectURI"),
    TEXT(client_nonce, "ClientNonce"),
    TEXT(state, "State"),
    TEXT(code, "Code"),
    TEXT(issuer, "Iss"),
};
static const struct record_type complete_type = RECORD_TYPE(login_request, complete_fields);

static const struct field jwt_fields[] = {
    TEXT(method_name, "AuthMethodName"),
    TEXT(jwt, "LoginToken"),
};
static const struct record_type jwt_type = RECORD_TYPE(login_request, jwt_fields);

const struct endpoint login_endpoints[] = {
    {
        .method = "ACL.OIDCAuthURL",
        .request = &auth_url_type,
        .routes = {"PUT /v1/acl/oidc/auth-url"},
        .access = ACCESS_ANYONE,
        .acls_only = true,
        .is_exact = true,
        .timeout_ms = LOGIN_TIMEOUT_MS,
        .run = login_begin_oidc,
    },
    {
        .method = "ACL.OIDCCompleteAuth",
        .request = &complete_type,
        .routes = {"PUT /v1/acl/oidc/complete-auth"},
        .reply_key = "ACLToken",
        .prefers_rpc = true, /* a gateway notes whose token it is */
        .access = ACCESS_ANYONE,
        .acls_only = true,
        .is_exact = true,
        .timeout_ms = LOGIN_TIMEOUT_MS,
        .run = login_complete_oidc,
    },
    {
        .method = "ACL.Login",
        .request = &jwt_type,
        .routes = {"PUT /v1/acl/login"},
        .reply_key = "ACLToken",
        .prefers_rpc = true, /* a gateway notes whose token it is */
        .access = ACCESS_ANYONE,
        .acls_only = true,
        .is_exact = true,
        .timeout_ms = LOGIN_TIMEOUT_MS,
        .run = login_with_jwt,
    },
    {0},
};
