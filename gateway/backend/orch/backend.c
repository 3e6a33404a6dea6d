#include "gateway/backend/orch/backend.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "gateway/access/acl_cache.h"
#include "gateway/access/origin.h"
#include "gateway/access/revoker.h"
#include "gateway/backend/orch/node_sessions.h"
#include "gateway/cluster/store_partition.h"
#include "gateway/dispatch/execute.h"
#include "gateway/dispatch/lookup.h"
#include "gateway/session/rights.h"
#include "model/job/actions.h"
#include "stream/log_feed.h"
#include "stream/native.h"

/* A token may have been deleted since the store was last heard from. What runs already goes on. */
static int check_view_is_fresh(const struct server *server, struct error *err) {
    if (view_is_fresh(server))
        return 0;
    return error_set(err, ERR_UNAVAILABLE,
                     "the store has been unreachable for %ju s, which is past max_staleness",
                     (uintmax_t)(view_staleness_ms(server->view) / 1000));
}

static int check_token(const struct token *token, struct error *err) {
    return token && !token_is_expired(token, clock_now_ns()) ? 0 : error_denied(err);
}

/* The principal borrows its strings. */
static int identify(const struct server *server, const struct credentials *credentials,
                    struct principal *principal, struct error *err) {
    *principal = nobody;
    if (credentials->origin && check_view_is_fresh(server, err) < 0)
        return -1;
    if (!server->config->acl_enabled) {
        principal->is_management = true;
        return credentials->origin
                   ? origin_check_without_acls(credentials->origin, server->config, err)
                   : 0;
    }
    if (!*credentials->secret && !*credentials->accessor_id) {
        principal->has_no_rights = !view_policy(server->view, ANONYMOUS_POLICY);
        return 0;
    }
    const struct token *token = *credentials->accessor_id
                                    ? view_token(server->view, credentials->accessor_id)
                                    : view_token_by_secret(server->view, credentials->secret);
    /* The revoker says why a token that it has known is no longer good. */
    if (!token || (credentials->origin && check_token(token, err) < 0))
        return error_denied(err);
    principal->accessor_id = token->accessor_id;
    principal->name = token->name;
    principal->expires_at_ns = token->expiration_time_ns;
    principal->is_management = token->kind == TOKEN_MANAGEMENT;
    principal->person = token->person;
    principal->person_name = token->person_name;
    if (*token->person)
        principal->why_no_person = "";
    return 0;
}

static void authenticate(struct backend *backend, const struct credentials *credentials,
                         struct operation *operation, authenticated_fn *done, void *ctx) {
    struct principal principal;
    struct error err;
    if (identify(backend->server, credentials, &principal, &err) < 0)
        done(ctx, NULL, &err);
    else
        done(ctx, &principal, NULL);
}

static const char *recall(struct backend *backend, const char *secret) {
    const struct token *token = view_token_by_secret(backend->server->view, secret);
    return !token ? NULL : *token->person ? token->person : token->accessor_id;
}

static struct acl *compile(const struct vec *policies) {
    struct acl *acl = acl_new(false);
    struct error err;
    VEC_EACH (const struct policy, policy, policies)
        if (acl_add_policy(acl, policy, &err) < 0) { /* a newer release may have stored it */
            log_error("tokens with policy %s have no rights: %s", policy->name, err.message);
            acl_lack_policy(acl, err.message);
        }
    return acl;
}

/* With NULL, of a caller who has no token. A name with no policy behind it grants nothing. */
static const struct acl *acl_of_token(struct backend *backend, const struct token *token) {
    struct acl_cache *cache = orch_backend_of(backend)->acls;
    struct view *view = backend->server->view;
    if (token && token->kind == TOKEN_MANAGEMENT)
        return acl_cache_management(cache);
    CLEANUP(strings_clear) struct strings names = {0};
    if (token)
        token_policy_names(view, token, &names);
    else
        strings_add(&names, ANONYMOUS_POLICY);
    CLEANUP(vec_clear) struct vec policies = {0};
    AUTO_BUF struct buf key = {0};
    size_t text_bytes = 0;
    VEC_EACH (char, name, &names) {
        const struct policy *policy = view_policy(view, name);
        if (!policy)
            continue;
        vec_push(&policies, (void *)policy);
        buf_printf(&key, "%s@%jd ", name, (intmax_t)policy->stamp.modify_index);
        text_bytes += strlen(policy->rules);
    }
    return acl_cache_get(cache, buf_text(&key))
               ?: acl_cache_put(cache, buf_text(&key), compile(&policies), text_bytes);
}

/* The token and its policies are read through the view, so a blocking query follows them. */
static int find_rights(struct backend *backend, const struct principal *principal,
                       struct rights *rights, struct error *err) {
    struct acl_cache *acls = orch_backend_of(backend)->acls;
    const struct server *server = backend->server;
    *rights = (struct rights){.acl = acl_cache_management(acls)};
    if (!server->config->acl_enabled || (principal->is_management && !*principal->accessor_id))
        return 0;
    if (*principal->accessor_id &&
        !(rights->token = view_token(server->view, principal->accessor_id)))
        return error_denied(err);
    rights->acl = acl_of_token(backend, rights->token);
    return 0;
}

static int read_rights(struct backend *backend, const struct principal *principal,
                       struct rights *rights, struct error *err) {
    if (check_view_is_fresh(backend->server, err) < 0 ||
        find_rights(backend, principal, rights, err) < 0)
        return -1;
    return rights->token ? check_token(rights->token, err) : 0;
}

static void authorize(struct backend *backend, const struct principal *principal,
                      const struct permission *permission, struct operation *operation,
                      authorized_fn *done, void *ctx) {
    struct rights rights;
    struct error err;
    bool is_allowed =
        find_rights(backend, principal, &rights, &err) == 0 &&
        permission_check(backend->server, principal, rights.acl, permission, &err) == 0;
    done(ctx, is_allowed ? NULL : &err);
}

static bool refuses_listing(struct call *call, const char *job_id, allocation_ids_fn *done,
                            void *ctx) {
    struct error err;
    if (lookup_sees(call, call->namespace, job_id))
        return false;
    error_denied(&err);
    done(ctx, NULL, &err);
    return true;
}

static void list_by_prefix(struct call *call, const char *prefix, allocation_ids_fn *done,
                           void *ctx) {
    if (refuses_listing(call, ANY_JOB, done, ctx))
        return;
    AUTO_FREE char *keys = xasprintf("alloc/%s", prefix);
    CLEANUP(strings_clear) struct strings ids = {0};
    VIEW_EACH (struct alloc, alloc, call->server->view, keys) {
        if ((text_equal(call->namespace, "*") || text_equal(call->namespace, alloc->namespace)) &&
            lookup_sees(call, alloc->namespace, alloc->job_id))
            strings_add(&ids, alloc->id);
        if (ids.count == 2)
            break;
    }
    done(ctx, &ids, NULL);
}

static const struct group *group_of(struct view *view, const struct alloc *alloc) {
    const struct job *job = view_job_of(view, alloc);
    return job ? job_group(job, alloc->group) : NULL;
}

static void list_of_job(struct call *call, const char *job_id, const char *group_name,
                        const char *task, allocation_ids_fn *done, void *ctx) {
    struct view *view = call->server->view;
    struct error err;
    if (refuses_listing(call, job_id, done, ctx))
        return;
    if (!view_job(view, call->namespace, job_id)) {
        error_set(&err, ERR_NOT_FOUND, "there is no job \"%s\" in namespace \"%s\"", job_id,
                  call->namespace);
        done(ctx, NULL, &err);
        return;
    }
    AUTO_FREE char *keys = allocs_of_job(call->namespace, job_id);
    CLEANUP(strings_clear) struct strings ids = {0};
    VIEW_EACH (struct alloc, alloc, view, keys) {
        const struct group *group = *task ? group_of(view, alloc) : NULL;
        if (alloc->status == CLIENT_RUNNING && alloc->desired == DESIRED_RUN &&
            (!*group_name || text_equal(alloc->group, group_name)) &&
            (!*task || (group && group_task(group, task))))
            strings_add(&ids, alloc->id);
    }
    done(ctx, &ids, NULL);
}

static void get_allocation(struct call *call, const char *id, allocation_fn *done, void *ctx) {
    struct error err;
    if (lookup_alloc(call, id, &err) < 0) {
        done(ctx, NULL, &err);
        return;
    }
    const struct alloc *alloc = call->alloc;
    const struct group *group = group_of(call->server->view, alloc);
    struct allocation allocation = {{alloc->namespace, alloc->job_id, alloc->id,
                                     .node_id = alloc->node_id, .node_name = alloc->node_name,
                                     .alloc_name = alloc->name},
                                    client_status_name(alloc->status),
                                    .has_ended = alloc_is_finished(alloc),
                                    .group = alloc->group,
                                    .actions = json_array()};
    if (group)
        actions_list(group, allocation.actions);
    for (size_t i = 0; group && i < group->tasks.count; i++) {
        const struct task *task = group->tasks.items[i];
        strings_add(&allocation.tasks, task->name);
        if (text_equal(task->driver, "exec"))
            strings_add(&allocation.isolated_tasks, task->name);
    }
    done(ctx, &allocation, NULL);
    allocation_clear(&allocation);
}

static struct frame_stream *open_logs(struct call *call, const struct log_query *query,
                                      struct error *err) {
    /* Built anew, so that the token does not reach the node. */
    json_auto_t *args = record_encode(&log_query_type, query);
    return frame_stream_call(call->node_link, LOGS_METHOD, args);
}

/* The name of a query parameter with which Nomad would give another answer, or NULL. */
static const char *find_unsupported(const struct call_options *options) {
    const struct list_fields *fields = options->fields;
    if (fields && (fields->resources || fields->os || fields->meta))
        return fields->resources ? "resources" : fields->os ? "os" : "meta";
    return options->wants_global_only ? "global" : NULL;
}

static void serve_call(struct call *call) {
    const char *unsupported = call->endpoint->list ? find_unsupported(call->options) : NULL;
    if (unsupported)
        call_refuse(call, ERR_INVALID, "an orch region does not support the parameter %s=true",
                    unsupported);
    else
        execute_on_view(call);
}

static void on_token_changed(void *ctx, const void *before, const void *after) {
    struct backend *backend = ctx;
    if (before)
        revoker_recheck(backend->server->revoker, backend,
                        ((const struct token *)before)->accessor_id);
}

/* Also for a role. A new policy can take rights away too, with a "deny". */
static void on_policy_changed(void *ctx, const void *before, const void *after) {
    struct backend *backend = ctx;
    revoker_recheck(backend->server->revoker, backend, NULL);
}

static void backend_free(struct backend *backend, const struct error *why) {
    struct orch_backend *orch = orch_backend_of(backend);
    node_sessions_deinit(orch);
    view_watch_cancel(orch->tokens);
    view_watch_cancel(orch->policies);
    view_watch_cancel(orch->roles);
    acl_cache_free(orch->acls);
    tree_clear(&orch->legacy_links, free);
    free(orch);
}

struct backend *orch_backend_new(struct server *server) {
    static const struct backend_ops ops = {
        .authenticate = authenticate,
        .recall = recall,
        .read_rights = read_rights,
        .list_by_prefix = list_by_prefix,
        .list_of_job = list_of_job,
        .get_allocation = get_allocation,
        .locate = node_sessions_locate,
        .authorize = authorize,
        .start = node_sessions_start,
        .attach = node_sessions_attach,
        .open_logs = open_logs,
        .prepare_start = node_sessions_prepare,
        .find_loss = node_sessions_find_loss,
        .find_fate = node_sessions_find_fate,
        .call = serve_call,
        .free = backend_free,
    };
    struct orch_backend *orch = NEW(struct orch_backend);
    orch->backend = (struct backend){&ops, server, .region = server->config->region};
    orch->acls = acl_cache_new();
    orch->tokens = view_watch(server->view, &token_table, on_token_changed, &orch->backend);
    orch->policies = view_watch(server->view, &policy_table, on_policy_changed, &orch->backend);
    orch->roles = view_watch(server->view, &acl_role_table, on_policy_changed, &orch->backend);
    node_sessions_init(orch);
    return &orch->backend;
}
