/* From submitted JSON to a job: keep what orch carries out, fill in the defaults, validate. */
#include <strings.h>

#include "base/text.h"
#include "model/check.h"
#include "model/job/constraint.h"
#include "model/job/refusals.h"
#include "model/job/schema.h"
#include "model/job/validate.h"

#define MAX_JOB_BYTES (750 * KIB) /* one write to the store holds a job twice */
#define MAX_WARNINGS 50

struct findings {
    struct strings *warnings, *refusals;
};

static json_t *filter_object(const struct job_field *schema, json_t *object, const char *place,
                             struct findings *findings, struct error *err);

/* Nomad's clients send every field, with Go's zero value where the user wrote nothing. */
static bool is_zero(json_t *value) {
    const char *key;
    json_t *member;
    json_object_foreach (value, key, member)
        if (!is_zero(member))
            return false;
    return !json_is_true(value) && !json_array_size(value) && !json_string_length(value) &&
           json_number_value(value) == 0;
}

/* Null, "" and [] never override a default, unlike 0 and false. */
static bool is_absent(json_t *value) {
    return json_is_null(value) ||
           ((json_is_string(value) || json_is_array(value)) && is_zero(value));
}

static const struct job_field *find_field(const struct job_field *schema, const char *key) {
    JOB_FIELD_EACH(field, schema) {
        if (field->key && strcasecmp(field->key, key) == 0)
            return field;
    }
    return NULL;
}

static json_t *filter_map(const struct job_field *field, json_t *value, const char *place,
                          struct findings *findings, struct error *err) {
    json_auto_t *map = json_object();
    const char *label;
    json_t *member;
    json_object_foreach (value, label, member) {
        AUTO_FREE char *inner = xasprintf("%s%s \"%.128s\": ", place, field->name, label);
        json_t *filtered = filter_object(field->body, member, inner, findings, err);
        if (json_object_set_new_nocheck(map, label, filtered) < 0)
            return NULL;
    }
    return TAKE(map);
}

/* A value of the wrong type is passed on as it is, for record_decode to name. */
static json_t *filter_value(const struct job_field *field, json_t *value, const char *place,
                            struct findings *findings, struct error *err) {
    if (field->is_map && json_is_object(value))
        return filter_map(field, value, place, findings, err);
    if (field->body && !field->is_list)
        return filter_object(field->body, value, place, findings, err);
    if (!field->body || !json_is_array(value))
        return json_incref(value);
    json_auto_t *list = json_array();
    size_t index;
    json_t *element;
    json_array_foreach (value, index, element) {
        const char *kind = field->name ? field->name : field->key;
        const char *name = json_text_at(element, field->label_key ? field->label_key : "Name");
        AUTO_FREE char *inner = *name ? xasprintf("%s%s \"%.128s\": ", place, kind, name)
                                      : xasprintf("%s%s: ", place, kind);
        if (json_array_append_new(list, filter_object(field->body, element, inner, findings, err)))
            return NULL;
    }
    return TAKE(list);
}

/* Warns of a member that orch does not support, or refuses it if the job must not run without it.
 * `field` is NULL for an unknown member. */
static void skip_member(const struct job_field *field, const char *key, json_t *value,
                        const char *place, struct findings *findings) {
    const char *name = field && field->name ? field->name : key;
    if (field && field->support == JOB_REFUSED) {
        if (!is_zero(value) || json_object_size(value))
            refusals_add(findings->refusals, "%s" JOB_REFUSED_FORMAT, place, name);
        return;
    }
    if (is_zero(value) || (field && field->support == JOB_DROPPED) ||
        findings->warnings->count >= MAX_WARNINGS)
        return;
    AUTO_FREE char *warning = field
                                  ? xasprintf("%s" JOB_IGNORED_FORMAT, place, name)
                                  : xasprintf("%sunknown field \"%.128s\" is ignored", place, key);
    strings_adopt(findings->warnings, text_printable(warning));
}

/* The members that orch carries out, under the schema's spelling of their keys. */
static json_t *filter_object(const struct job_field *schema, json_t *object, const char *place,
                             struct findings *findings, struct error *err) {
    if (!json_is_object(object))
        return json_incref(object);
    json_auto_t *accepted = json_object();
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        const struct job_field *field = find_field(schema, key);
        if (!field || field->support != JOB_SUPPORTED) {
            skip_member(field, key, value, place, findings);
        } else if (!is_absent(value)) {
            json_t *filtered = filter_value(field, value, place, findings, err);
            if (json_object_set_new(accepted, field->key, filtered) < 0)
                return NULL;
        }
    }
    if (constraints_expand(json_object_get(accepted, "Constraints"), err) < 0)
        return NULL;
    return TAKE(accepted);
}

/* Returns the member `key` of `owner`, completed from `defaults`. */
static json_t *inherit(json_t *owner, const char *key, json_t *defaults) {
    if (!json_object_get(owner, key))
        json_object_set_new(owner, key, json_object());
    json_t *member = json_object_get(owner, key);
    json_object_update_missing(member, defaults);
    return member;
}

static int fill_csi_plugin(json_t *task, struct error *err) {
    json_t *plugin = json_object_get(task, "CSIPluginConfig");
    if (!json_is_object(plugin))
        return 0;
    /* Checked before decoding, which would turn a missing type into the enum's first value. */
    if (!json_object_get(plugin, "Type"))
        return error_set(err, ERR_INVALID,
                         "task \"%.128s\": csi_plugin: type must be controller, node or monolith",
                         json_text_at(task, "Name"));
    if (is_zero(json_object_get(plugin, "HealthTimeout")))
        json_set_text(plugin, "HealthTimeout", "30s");
    return json_object_update_missing_new(
        plugin, json_pack("{ss ss}", "MountDir", "/csi", "StagePublishBaseDir", "/local/csi"));
}

static json_t *list_at(json_t *owner, const char *key) {
    if (!json_object_get(owner, key))
        json_object_set_new(owner, key, json_array());
    return json_object_get(owner, key);
}

static void add_group_port(json_t *group, const json_t *task, json_t *port) {
    json_t *networks = list_at(group, "Networks");
    if (!json_array_size(networks))
        json_array_append_new(networks, json_object());
    AUTO_FREE char *label =
        task_port_label(json_text_at(task, "Name"), json_text_at(port, "Label"));
    json_set_text(port, "Label", label);
    json_array_append(list_at(json_array_get(networks, 0), "DynamicPorts"), port);
}

/* Ports are assigned to allocations, so those of a task's own network become its group's. */
static int move_ports(json_t *group, const json_t *task, struct error *err) {
    json_t *networks = json_object_get(json_object_get(task, "Resources"), "Networks");
    bool is_sound = !networks || json_is_array(networks);
    size_t network_index, index;
    json_t *network, *port;
    json_array_foreach (networks, network_index, network) {
        json_t *lists[] = {json_object_get(network, "ReservedPorts"),
                           json_object_get(network, "DynamicPorts")};
        is_sound &= json_is_object(network);
        const char *mode = json_text_at(network, "Mode");
        if (*mode && !text_equal(mode, "host"))
            return error_set(err, ERR_INVALID,
                             "task \"%.128s\": network mode \"%.128s\" is not supported in "
                             "resources; set the mode in the group's network",
                             json_text_at(task, "Name"), mode);
        for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
            is_sound &= !lists[i] || json_is_array(lists[i]);
            json_array_foreach (lists[i], index, port)
                add_group_port(group, task, port);
        }
    }
    return is_sound ? 0
                    : error_set(err, ERR_INVALID,
                                "task \"%.128s\": Networks must be a list of objects, with lists "
                                "of ports",
                                json_text_at(task, "Name"));
}

/* Nomad's CLI sends this default. Without it, a change of CLI would replace the allocations. */
static void fill_templates(json_t *task) {
    size_t index;
    json_t *template;
    json_array_foreach (json_object_get(task, "Templates"), index, template)
        if (!json_object_get(template, "Perms"))
            json_set_text(template, "Perms", "0644");
}

/* Returns whether it said anything. */
static bool drop_update(json_t *owner) {
    bool was_set = !is_zero(json_object_get(owner, "Update"));
    json_object_del(owner, "Update");
    return was_set;
}

static int fill_defaults(json_t *job, const char *namespace, const char *region,
                         struct strings *warnings, struct error *err) {
    json_auto_t *own = json_pack("{s[s] ss}", "Datacenters", "*", "NodePool", "default");
    json_set_text(own, "ID", json_text_at(job, "Name"));
    json_set_text(own, "Name", json_text_at(job, "ID"));
    json_set_text(own, "Namespace", namespace);
    json_set_text(own, "Region", region);
    json_object_update_missing(job, own);

    const char *type = json_text_at(job, "Type");
    bool is_batch = text_equal(type, "batch") || text_equal(type, "sysbatch");
    bool ignores_update = is_batch && drop_update(job);
    json_t *update = json_object_get(job, "Update");
    json_auto_t *restart = json_pack("{si ss ss}", "Attempts", is_batch ? 3 : 2, "Interval",
                                     is_batch ? "24h" : "30m", "Delay", "15s");
    json_auto_t *resources = json_pack("{si si}", "CPU", 100, "MemoryMB", 300);
    size_t group_index, task_index;
    json_t *group, *task;
    json_array_foreach (json_object_get(job, "TaskGroups"), group_index, group) {
        json_t *least = json_object_get(json_object_get(group, "Scaling"), "Min");
        if (least && !json_object_get(group, "Count"))
            json_object_set(group, "Count", least);
        if (is_batch)
            ignores_update |= drop_update(group);
        else if (update || !text_equal(type, "system"))
            inherit(group, "Update", update);
        json_t *group_restart = inherit(group, "RestartPolicy", restart);
        json_array_foreach (json_object_get(group, "Tasks"), task_index, task) {
            inherit(task, "RestartPolicy", group_restart);
            inherit(task, "Resources", resources);
            fill_templates(task);
            json_t *logs = json_object_get(task, "LogConfig");
            if (json_is_object(logs) && !json_object_size(logs))
                json_object_del(task, "LogConfig");
            if (move_ports(group, task, err) < 0 || fill_csi_plugin(task, err) < 0)
                return -1;
            json_t *lifecycle = json_object_get(task, "Lifecycle");
            if (json_is_object(lifecycle) && !json_object_get(lifecycle, "Hook"))
                return error_set(
                    err, ERR_INVALID,
                    "task \"%.128s\": lifecycle: hook must be prestart, poststart or poststop",
                    json_text_at(task, "Name"));
        }
    }
    if (ignores_update)
        strings_add(warnings, "\"update\" is ignored: a batch job is not rolled out");
    return 0;
}

/* The job without what `findings` gets, and not yet validated. */
static struct job *read_job(const json_t *json, const char *namespace, const char *region,
                            struct findings *findings, struct error *err) {
    json_auto_t *accepted = filter_object(job_schema, (json_t *)json, "", findings, err);
    if (!accepted || check_size("the job", accepted, MAX_JOB_BYTES, err) < 0 ||
        fill_defaults(accepted, namespace, region, findings->warnings, err) < 0)
        return NULL;
    struct job *job = record_decode(&job_type, accepted, err);
    if (!job)
        return NULL;
    VEC_EACH (struct group, group, &job->groups) {
        network_fill_defaults(group);
        services_fill_defaults(job, group);
    }
    job_find_unsupported(job, findings->refusals);
    return job;
}

void job_list_refusals(const json_t *json, struct strings *refusals) {
    CLEANUP(strings_clear) struct strings warnings = {0};
    struct error ignored;
    record_free(&job_type,
                read_job(json, "", "", &(struct findings){&warnings, refusals}, &ignored));
}

struct job *job_admit(const json_t *json, const char *namespace, const char *region,
                      struct strings *warnings, struct error *err) {
    if (!json_is_object(json)) {
        error_set(err, ERR_INVALID, "Job must be specified, as an object");
        return NULL;
    }
    CLEANUP(strings_clear) struct strings refusals = {0};
    CLEANUP(job_freep)
    struct job *job =
        read_job(json, namespace, region, &(struct findings){warnings, &refusals}, err);
    if (refusals.count) {
        refusals_error(&refusals, err);
        return NULL;
    }
    if (!job || job_validate(job, err) < 0)
        return NULL;
    json_auto_t *stored = record_encode(&job_type, job);
    return check_size("the job with its defaults", stored, MAX_JOB_BYTES, err) < 0 ? NULL
                                                                                   : TAKE(job);
}
