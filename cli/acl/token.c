#include "base/clock.h"
#include "base/record.h"
#include "base/text.h"
#include "cli/acl/edit.h"
#include "cli/core/commands.h"
#include "cli/core/request.h"
#include "cli/core/spec.h"

static const struct column fields[] = {
    {"Accessor ID", "AccessorID", CELL_PLAIN},
    {"Secret ID", "SecretID", CELL_PLAIN},
    {"Name", "Name", CELL_PLAIN},
    {"Person", "Person", CELL_PLAIN},
    {"Person's Name", "PersonName", CELL_PLAIN},
    {"Type", "Type", CELL_PLAIN},
    {"Global", "Global", CELL_PLAIN},
    {"Copied From", "Origin", CELL_PLAIN},
    {"Create Time", "CreateTime", CELL_TIME},
    {"Expiry Time", "ExpirationTime", CELL_TIME},
    {"Policies", "Policies", CELL_PLAIN},
    {"Roles", "Roles", CELL_PLAIN},
    {0},
};

static const struct text_flag text_flags[] = {
    {"name", "Name", false}, {"type", "Type", false}, {0}};

static int show(const struct invocation *invocation, json_t *token) {
    return show_object(invocation, fields, with_link_names(invocation, token, "Roles"));
}

static int bootstrap(const struct api *api, const struct invocation *invocation,
                     struct error *err) {
    json_auto_t *request = json_object();
    if (invocation->args.count) {
        const char *path = invocation->args.items[0];
        AUTO_BUF struct buf file = {0};
        if (input_read(path, &file, err) < 0)
            return -1;
        const char *start = buf_text(&file) + strspn(buf_text(&file), " \t\r\n");
        AUTO_FREE char *secret = xstrndup(start, strcspn(start, " \t\r\n"));
        if (!*secret)
            return error_set(err, ERR_INVALID, "%s holds no secret", input_name(path));
        json_set_text(request, "BootstrapSecret", secret);
    }
    return show(invocation, api_put(api, request, err, "/v1/acl/bootstrap"));
}

static int set_lifetime(json_t *token, const char *text, struct error *err) {
    int64_t ttl_ns;
    if (duration_parse(text, &ttl_ns, err) < 0)
        return error_wrap(err, "-ttl");
    if (!ttl_ns)
        return error_set(err, ERR_INVALID,
                         "-ttl is 0; leave it out for a token that never expires");
    AUTO_FREE char *ttl = duration_format(ttl_ns);
    json_set_text(token, "ExpirationTTL", ttl);
    return 0;
}

static void warn_of_missing_policies(const struct api *api, const struct strings *names) {
    VEC_EACH (const char, name, names) {
        struct error err;
        json_auto_t *policy = api_get(api, &err, "/v1/acl/policy/%s", name);
        if (!policy && err.code == ERR_NOT_FOUND)
            print_problem("warning: there is no policy \"%s\" yet", name);
    }
}

static bool names_roles(const struct invocation *invocation) {
    return flag_given(invocation, "role-name") || flag_given(invocation, "role-id");
}

static void apply_flags(json_t *token, const struct invocation *invocation) {
    apply_text_flags(token, invocation, text_flags);
    if (flag_given(invocation, "policy"))
        json_object_set_new(token, "Policies", json_from_strings(flag_list(invocation, "policy")));
    if (!names_roles(invocation))
        return;
    json_t *roles = json_array();
    add_links(roles, "Name", flag_list(invocation, "role-name"));
    add_links(roles, "ID", flag_list(invocation, "role-id"));
    json_object_set_new(token, "Roles", roles);
}

static int create(const struct api *api, const struct invocation *invocation, struct error *err) {
    json_auto_t *token =
        json_pack("{ss sb}", "Type", "client", "Global", flag_bool(invocation, "global", false));
    apply_flags(token, invocation);
    if (text_equal(json_text_at(token, "Type"), "client") && !flag_given(invocation, "policy") &&
        !names_roles(invocation))
        return error_set(err, ERR_INVALID, "give a -policy, a -role-name, or -type management");
    if (flag_given(invocation, "ttl") &&
        set_lifetime(token, flag_string(invocation, "ttl", ""), err) < 0)
        return -1;
    warn_of_missing_policies(api, flag_list(invocation, "policy"));
    return show(invocation, api_put(api, token, err, "/v1/acl/token"));
}

static int update(const struct api *api, const struct invocation *invocation, struct error *err) {
    const char *accessor = invocation->args.items[0];
    if (require_a_change(invocation, err) < 0)
        return -1;
    json_auto_t *token = api_get(api, err, "/v1/acl/token/%s", accessor);
    if (!token)
        return -1;
    if (text_equal(flag_string(invocation, "type", ""), "management")) {
        json_object_del(token, "Policies");
        json_object_del(token, "Roles");
    }
    apply_flags(token, invocation);
    warn_of_missing_policies(api, flag_list(invocation, "policy"));
    return show(invocation, api_put(api, token, err, "/v1/acl/token/%s", accessor));
}

static int list(const struct api *api, const struct invocation *invocation, struct error *err) {
    static const struct column columns[] = {
        {"Accessor ID", "AccessorID", CELL_PLAIN},
        {"Name", "Name", CELL_PLAIN},
        {"Type", "Type", CELL_PLAIN},
        {"Global", "Global", CELL_PLAIN},
        {"Expires", "ExpirationTime", CELL_TIME},
        {"Policies", "Policies", CELL_PLAIN},
        {"Roles", "Roles", CELL_PLAIN},
        {"Person", "PersonName", CELL_PLAIN},
        {0},
    };
    json_t *tokens = with_link_names(invocation, api_get(api, err, "/v1/acl/tokens"), "Roles");
    return show_list(invocation, columns, tokens, "No tokens");
}

static int info(const struct api *api, const struct invocation *invocation, struct error *err) {
    const char *accessor = invocation->args.count ? invocation->args.items[0] : "self";
    return show(invocation, api_get(api, err, "/v1/acl/token/%s", accessor));
}

static int delete_token(const struct api *api, const struct invocation *invocation,
                        struct error *err) {
    const char *accessor = invocation->args.items[0];
    return show_done(api_delete(api, err, "/v1/acl/token/%s", accessor), "Token", accessor,
                     "deleted");
}

const struct command acl_bootstrap_command = {
    .name = "acl bootstrap",
    .arguments = "[FILE]",
    .summary = "Create the first management token.",
    .details =
        "This works once, and the secret is shown only now. To choose the secret, put a UUID\n"
        "in FILE, or give - and write it to standard input. Run it on a server's machine as\n"
        "root or the agent's user, or give the UUID of that server's acl.bootstrap_token_file.\n",
    .flags = json_flags,
    .max_args = 1,
    .call = bootstrap,
};

const struct command acl_token_create_command = {
    .name = "acl token create",
    .summary = "Create a token.",
    .details = "Its secret is shown only now.\n"
               "\n"
               "  orch acl token create -name alice -policy web-exec -ttl 8h\n",
    .flags =
        (const struct flag[]){
            {"name", FLAG_STRING, "NAME", "Whose it is, or what it is for."},
            {"type", FLAG_STRING, "TYPE",
             "client (the default), or management, which may do anything."},
            {"policy", FLAG_LIST, "NAME", "A policy of a client token. May be repeated."},
            {"role-name", FLAG_LIST, "NAME", "A role of a client token. May be repeated."},
            {"role-id", FLAG_LIST, "ID", "The same, by its ID."},
            {"ttl", FLAG_STRING, "DURATION", "Make it expire after this long, such as 30m or 8h."},
            {"global", FLAG_BOOL, NULL, "Make it work in every region; see authoritative_region."},
            JSON_FLAG,
            {0},
        },
    .call = create,
};

const struct command acl_token_update_command = {
    .name = "acl token update",
    .arguments = "ACCESSOR",
    .summary = "Change a token, by its accessor ID.",
    .details = "What no flag names stays as it is.\n",
    .flags =
        (const struct flag[]){
            {"name", FLAG_STRING, "NAME", "Whose it is, or what it is for."},
            {"type", FLAG_STRING, "TYPE", "client, or management, which has no policies or roles."},
            {"policy", FLAG_LIST, "NAME", "Replaces its policies. May be repeated."},
            {"role-name", FLAG_LIST, "NAME", "Replaces its roles. May be repeated."},
            {"role-id", FLAG_LIST, "ID", "The same, by ID."},
            JSON_FLAG,
            {0},
        },
    .min_args = 1,
    .max_args = 1,
    .call = update,
};

const struct command acl_token_list_command = {
    .name = "acl token list",
    .summary = "List the tokens.",
    .flags = json_flags,
    .lists = true,
    .call = list,
};

const struct command acl_token_info_command = {
    .name = "acl token info",
    .arguments = "ACCESSOR",
    .summary = "Show a token, by its accessor ID.",
    .flags = json_flags,
    .min_args = 1,
    .max_args = 1,
    .call = info,
};

const struct command acl_token_self_command = {
    .name = "acl token self",
    .summary = "Show the token in use.",
    .flags = json_flags,
    .call = info,
};

const struct command acl_token_delete_command = {
    .name = "acl token delete",
    .arguments = "ACCESSOR",
    .summary = "Delete a token, by its accessor ID.",
    .min_args = 1,
    .max_args = 1,
    .call = delete_token,
};
