#include "node/task/env.h"

#include <ctype.h>

#include "base/buf.h"
#include "base/text.h"

#define MAX_SUBSTITUTED_BYTES MIB

struct scope {
    const struct node *node;
    const struct string_map *variables;
    size_t substituted;
};

static const char *look_up(struct scope *scope, const char *name) {
    const char *value = string_map_get(scope->variables, name);
    if (!value)
        value = node_lookup(scope->node, name);
    scope->substituted += value ? strlen(value) : 0;
    return scope->substituted > MAX_SUBSTITUTED_BYTES ? NULL : value;
}

static char *expand(struct scope *scope, const char *text) {
    AUTO_BUF struct buf out = {0};
    for (const char *open; (open = strstr(text, "${"));) {
        const char *name = open + 2, *close = name + strcspn(name, "${}");
        bool escaped = open > text && open[-1] == '$';
        AUTO_FREE char *reference = xstrndup(name, close - name);
        const char *value = *close == '}' && !escaped ? look_up(scope, reference) : NULL;
        buf_append(&out, span_of(text, open - text - escaped));
        buf_append(&out, span_of_text(value ? value : "${"));
        text = value ? close + 1 : name;
    }
    return xasprintf("%s%s", buf_text(&out), text);
}

static void expand_strings(struct scope *scope, json_t *json) {
    size_t index;
    const char *key;
    json_t *member;
    json_array_foreach (json, index, member)
        expand_strings(scope, member);
    json_object_foreach (json, key, member)
        expand_strings(scope, member);
    if (json_is_string(json)) {
        AUTO_FREE char *text = expand(scope, json_string_value(json));
        json_string_set_nocheck(json, text);
    }
}

static void add_identity(struct string_map *env, const struct placement *at,
                         const struct task_dir *dir) {
    AUTO_FREE char *index = xasprintf("%lld", (long long)at->alloc->index);
    AUTO_FREE char *short_id = xstrndup(at->alloc->id, 8);
    const char *const variables[][2] = {
        {"PATH", DEFAULT_PATH},
        {"NOMAD_ALLOC_ID", at->alloc->id},
        {"NOMAD_SHORT_ALLOC_ID", short_id},
        {"NOMAD_ALLOC_NAME", at->alloc->name},
        {"NOMAD_ALLOC_INDEX", index},
        {"NOMAD_ALLOC_DIR", at->isolates_files ? "/alloc" : dir->shared},
        {"NOMAD_TASK_DIR", at->isolates_files ? "/local" : dir->local},
        {"NOMAD_SECRETS_DIR", at->isolates_files ? "/secrets" : dir->secrets},
        {"NOMAD_TASK_NAME", at->task->name},
        {"NOMAD_GROUP_NAME", at->group->name},
        {"NOMAD_JOB_ID", at->job->id},
        {"NOMAD_JOB_NAME", at->job->name},
        {"NOMAD_NAMESPACE", at->alloc->namespace},
        {"NOMAD_REGION", at->job->region},
        {"NOMAD_DC", at->node->datacenter},
    };
    for (size_t i = 0; i < ARRAY_SIZE(variables); i++)
        string_map_set(env, variables[i][0], variables[i][1]);
    if (*at->job->parent_id)
        string_map_set(env, "NOMAD_JOB_PARENT_ID", at->job->parent_id);
}

/* To free. Has '_' for what a variable's name cannot hold. */
static char *variable_name(const char *prefix, const char *key) {
    char *name = xasprintf("%s%s", prefix, key);
    for (char *c = name; *c; c++)
        if (!isalnum((unsigned char)*c) && *c != '.')
            *c = '_';
    return name;
}

static void add_limits(struct string_map *env, const struct resources *resources) {
    if (!resources)
        return;
    AUTO_FREE char *cpu = xasprintf("%lld", (long long)resources->cpu_mhz);
    AUTO_FREE char *memory = xasprintf("%lld", (long long)resources->memory_mb);
    string_map_set(env, "NOMAD_CPU_LIMIT", cpu);
    string_map_set(env, "NOMAD_MEMORY_LIMIT", memory);
}

static void add_port(struct string_map *env, const char *label, const char *ip, int64_t port) {
    AUTO_FREE char *number = xasprintf("%lld", (long long)port);
    AUTO_FREE char *address = xasprintf(strchr(ip, ':') ? "[%s]:%s" : "%s:%s", ip, number);
    const char *const variables[][2] = {
        {"NOMAD_PORT_", number},       {"NOMAD_HOST_PORT_", number},
        {"NOMAD_ALLOC_PORT_", number}, {"NOMAD_IP_", ip},
        {"NOMAD_HOST_IP_", ip},        {"NOMAD_ADDR_", address},
        {"NOMAD_HOST_ADDR_", address},
    };
    for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
        AUTO_FREE char *name = variable_name(variables[i][0], label);
        string_map_set(env, name, variables[i][1]);
    }
}

/* The port "TASK.LABEL" is LABEL to that task, over a group's port of that name, and TASK_LABEL to
 * all. */
static void add_ports(struct string_map *env, const struct placement *at) {
    AUTO_FREE char *own_prefix = xasprintf("%s.", at->task->name);
    VEC_EACH (const struct port_request, port, &at->alloc->ports) {
        AUTO_FREE char *label = xstrdup(port->label);
        char *dot = strrchr(label, '.');
        if (dot)
            *dot = '_';
        add_port(env, label, at->address, port->value);
    }
    VEC_EACH (const struct port_request, port, &at->alloc->ports) {
        const char *label = text_after(port->label, own_prefix);
        if (label && !strchr(label, '.'))
            add_port(env, label, at->address, port->value);
    }
}

/* Each key is there as it is written and in upper case. */
static void add_meta(struct string_map *env, struct scope *scope, const struct string_map *meta) {
    for (size_t i = 0; i < meta->count; i++) {
        AUTO_FREE char *name = variable_name("NOMAD_META_", meta->pairs[i].key);
        AUTO_FREE char *value = expand(scope, meta->pairs[i].value);
        string_map_set(env, name, value);
        for (char *c = name; *c; c++)
            *c = (char)toupper((unsigned char)*c);
        string_map_set(env, name, value);
    }
}

/* The values are all expanded before any is set, so that their order cannot matter. */
static void add_own(struct string_map *env, struct scope *scope, const struct string_map *own) {
    CLEANUP(string_map_clear) struct string_map expanded = {0};
    for (size_t i = 0; i < own->count; i++) {
        AUTO_FREE char *value = expand(scope, own->pairs[i].value);
        string_map_set(&expanded, own->pairs[i].key, value);
    }
    string_map_merge(env, &expanded);
}

static void expand_field(struct scope *scope, char **field) {
    AUTO_FREE char *text = *field;
    *field = expand(scope, text);
}

static void add_mounts(struct vec *mounts, struct scope *scope, const struct task *task) {
    VEC_EACH (const struct volume_mount, written, &task->mounts) {
        struct volume_mount *mount = record_copy(&volume_mount_type, written);
        expand_field(scope, &mount->alias);
        expand_field(scope, &mount->destination);
        expand_field(scope, &mount->propagation);
        vec_push(mounts, mount);
    }
}

int task_env_build(struct task_env *env, const struct placement *placement,
                   const struct task_dir *dir, struct error *err) {
    struct scope scope = {.node = placement->node, .variables = &env->variables};
    add_identity(&env->variables, placement, dir);
    add_limits(&env->variables, placement->task->resources);
    add_ports(&env->variables, placement);
    add_meta(&env->variables, &scope, &placement->job->meta);
    add_meta(&env->variables, &scope, &placement->group->meta);
    add_meta(&env->variables, &scope, &placement->task->meta);
    add_own(&env->variables, &scope, &placement->task->env);
    env->config = json_deep_copy(placement->task->config);
    expand_strings(&scope, env->config);
    add_mounts(&env->mounts, &scope, placement->task);
    if (scope.substituted > MAX_SUBSTITUTED_BYTES)
        return error_set(err, ERR_TOO_LARGE, "the task's references come to over %zu bytes",
                         MAX_SUBSTITUTED_BYTES);
    return 0;
}

json_t *task_env_expand(struct placement placement, const struct task_dir *dir, json_t *json,
                        struct error *err) {
    struct task task = *placement.task; /* borrows */
    task.config = json;
    placement.task = &task;
    CLEANUP(task_env_clear) struct task_env env = {0};
    return task_env_build(&env, &placement, dir, err) < 0 ? NULL : json_incref(env.config);
}

void task_env_clear(struct task_env *env) {
    string_map_clear(&env->variables);
    json_decref(TAKE(env->config));
    VEC_EACH (struct volume_mount, mount, &env->mounts)
        record_free(&volume_mount_type, mount);
    vec_clear(&env->mounts);
}
