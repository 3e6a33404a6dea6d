#include <ctype.h>

#include "base/clock.h"
#include "base/record.h"
#include "cli/acl/edit.h"
#include "cli/acl/method_config.h"
#include "cli/core/commands.h"
#include "cli/core/request.h"

static const struct text_flag text_flags[] = {
    {"type", "Type", true},
    {"token-locality", "TokenLocality", true},
    {"token-name-format", "TokenNameFormat", false},
    {0},
};

static int show(const struct invocation *invocation, json_t *result) {
    static const struct column fields[] = {
        {"Name", "Name", CELL_PLAIN},
        {"Type", "Type", CELL_PLAIN},
        {"Locality", "TokenLocality", CELL_PLAIN},
        {"Max Token TTL", "MaxTokenTTL", CELL_PLAIN},
        {"Token Name Format", "TokenNameFormat", CELL_PLAIN},
        {"Default", "Default", CELL_PLAIN},
        {0},
    };
    json_auto_t *method = result;
    if (show_object(invocation, fields, json_incref(method)) < 0)
        return -1;
    if (!flag_bool(invocation, "json", false)) {
        print_heading("Config");
        print_json(json_object_get(method, "Config"));
    }
    return 0;
}

static int apply_flags(json_t *method, const struct invocation *invocation, struct error *err) {
    apply_text_flags(method, invocation, text_flags);
    AUTO_FREE char *type = xstrdup(json_text_at(method, "Type"));
    for (char *at = type; *at; at++)
        *at = (char)toupper((unsigned char)*at);
    json_set_text(method, "Type", type);
    if (flag_given(invocation, "default"))
        json_object_set_new(method, "Default",
                            json_boolean(flag_bool(invocation, "default", false)));
    if (flag_given(invocation, "max-token-ttl")) {
        int64_t ttl_ns;
        if (duration_parse(flag_string(invocation, "max-token-ttl", ""), &ttl_ns, err) < 0)
            return error_wrap(err, "-max-token-ttl");
        if (!ttl_ns)
            return error_set(err, ERR_INVALID, "-max-token-ttl must be more than 0");
        AUTO_FREE char *ttl = duration_format(ttl_ns);
        json_set_text(method, "MaxTokenTTL", ttl);
    }
    if (!flag_given(invocation, "config"))
        return 0;
    return json_object_set_new(method, "Config",
                               method_config_read(flag_string(invocation, "config", ""), err));
}

static int create(const struct api *api, const struct invocation *invocation, struct error *err) {
    static const struct text_flag also_required[] = {
        {"name", .is_required = true},
        {"max-token-ttl", .is_required = true},
        {"config", .is_required = true},
        {0},
    };
    json_auto_t *method = json_object();
    json_set_text(method, "Name", flag_string(invocation, "name", ""));
    if (require_text_flags(invocation, also_required, err) < 0 ||
        require_text_flags(invocation, text_flags, err) < 0 ||
        apply_flags(method, invocation, err) < 0)
        return -1;
    return show(invocation, api_put(api, method, err, "/v1/acl/auth-method"));
}

static int update(const struct api *api, const struct invocation *invocation, struct error *err) {
    const char *name = invocation->args.items[0];
    if (require_a_change(invocation, err) < 0)
        return -1;
    json_auto_t *method = api_get(api, err, "/v1/acl/auth-method/%s", name);
    /* The agent keeps a config that is left out. The one that it shows lacks the client secret. */
    json_object_del(method, "Config");
    if (!method || apply_flags(method, invocation, err) < 0)
        return -1;
    return show(invocation, api_put(api, method, err, "/v1/acl/auth-method/%s", name));
}

static int list(const struct api *api, const struct invocation *invocation, struct error *err) {
    static const struct column columns[] = {
        {"Name", "Name", CELL_PLAIN},
        {"Type", "Type", CELL_PLAIN},
        {"Default", "Default", CELL_PLAIN},
        {0},
    };
    return show_list(invocation, columns, api_get(api, err, "/v1/acl/auth-methods"),
                     "No auth methods");
}

static int info(const struct api *api, const struct invocation *invocation, struct error *err) {
    return show(invocation, api_get(api, err, "/v1/acl/auth-method/%s", invocation->args.items[0]));
}

static int delete_method(const struct api *api, const struct invocation *invocation,
                         struct error *err) {
    const char *name = invocation->args.items[0];
    return show_done(api_delete(api, err, "/v1/acl/auth-method/%s", name), "Auth method", name,
                     "deleted");
}

static const struct flag create_flags[] = {
    {"name", FLAG_STRING, "NAME", "Letters, digits and '-'."},
    {"type", FLAG_STRING, "TYPE", "OIDC for people with a browser, or JWT for programs."},
    {"max-token-ttl", FLAG_STRING, "DURATION", "How long a login lasts, such as 8h."},
    {"token-locality", FLAG_STRING, "WHERE", "local, or global for tokens of every region."},
    {"token-name-format", FLAG_STRING, "TEXT", "The name of its tokens, such as '${value.email}'."},
    {"default", FLAG_BOOL, NULL, "Use it for a login that names no method."},
    {"config", FLAG_STRING, "@FILE", "The provider's settings: @FILE, - for stdin, or the JSON."},
    JSON_FLAG,
    {0},
};

const struct command acl_auth_method_create_command = {
    .name = "acl auth-method create",
    .summary = "Create an auth method: an identity provider to sign in with.",
    .details = "It grants nothing until it has a binding rule.\n"
               "\n"
               "  orch acl auth-method create -name sso -type OIDC -max-token-ttl 8h \\\n"
               "    -token-locality local -default -config @sso.json\n",
    .flags = create_flags,
    .call = create,
};

const struct command acl_auth_method_update_command = {
    .name = "acl auth-method update",
    .arguments = "NAME",
    .summary = "Change an auth method.",
    .details = "What no flag names stays as it is. -config replaces the whole config.\n",
    .flags = create_flags + 1, /* all but -name */
    .min_args = 1,
    .max_args = 1,
    .call = update,
};

const struct command acl_auth_method_list_command = {
    .name = "acl auth-method list",
    .summary = "List the auth methods. Needs no token.",
    .flags = json_flags,
    .lists = true,
    .call = list,
};

const struct command acl_auth_method_info_command = {
    .name = "acl auth-method info",
    .arguments = "NAME",
    .summary = "Show an auth method and its config.",
    .flags = json_flags,
    .min_args = 1,
    .max_args = 1,
    .call = info,
};

const struct command acl_auth_method_delete_command = {
    .name = "acl auth-method delete",
    .arguments = "NAME",
    .summary = "Delete an auth method and its binding rules.",
    .details = "The tokens of its logins work until they expire or are deleted.\n",
    .min_args = 1,
    .max_args = 1,
    .call = delete_method,
};
