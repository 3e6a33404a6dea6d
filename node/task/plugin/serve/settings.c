/* The settings of the plugin and of its tasks, and the schemas by which the host reads them. */
#include "base/text.h"
#include "node/task/plugin/serve/private.h"
#include "rpc/pack.h"

#define DEFAULT_STATE_DIR "/run/orch-plugin"

struct attribute {
    char *name, *type;
    bool required;
    bool needs_isolation;
};

static const struct attribute plugin_attributes[] = {
    {"chroot_env", "list(map(string))", .needs_isolation = true},
    {"init_path", "string", .needs_isolation = true},
    {"private_paths", "list(string)", .needs_isolation = true},
    {"rootfs", "list(string)", .needs_isolation = true},
    {"runc_path", "string", .needs_isolation = true},
    {"state_dir", "string", .needs_isolation = true},
};

static const struct attribute task_attributes[] = {
    {"args", "list(string)", .required = false},
    {"command", "string", .required = true},
    {"rootfs", "string", .needs_isolation = true},
};

static const struct field option_fields[] = {
    FIELD(plugin_options, chroot_env, "chroot_env", FIELD_STRING_MAP),
    FIELD(plugin_options, init_path, "init_path", FIELD_STRING),
    FIELD(plugin_options, private_paths, "private_paths", FIELD_STRINGS),
    FIELD(plugin_options, rootfs, "rootfs", FIELD_STRINGS),
    FIELD(plugin_options, runc_path, "runc_path", FIELD_STRING),
    FIELD(plugin_options, state_dir, "state_dir", FIELD_STRING),
};
static const struct record_type options_type = RECORD_TYPE(plugin_options, option_fields);

static void reply_with_schema(struct grpc_stream *call, const struct attribute *attributes,
                              size_t count) {
    struct row {
        Schema__Member member;
        Schema__Spec spec;
        Schema__Attr attr;
    };
    AUTO_FREE struct row *rows = xcalloc(count, sizeof(*rows));
    AUTO_FREE Schema__Member **members = xcalloc(count, sizeof(void *));
    Schema__Object object = SCHEMA__OBJECT__INIT;
    object.members = members;
    for (size_t i = 0; i < count; i++) {
        if (attributes[i].needs_isolation && !served.driver->isolates_files)
            continue;
        struct row *row = &rows[i];
        *row = (struct row){SCHEMA__MEMBER__INIT, SCHEMA__SPEC__INIT, SCHEMA__ATTR__INIT};
        row->member.key = row->attr.name = attributes[i].name;
        row->attr.type = attributes[i].type;
        row->attr.required = attributes[i].required;
        row->spec.kind_case = SCHEMA__SPEC__KIND_ATTR;
        row->spec.attr = &row->attr;
        row->member.value = &row->spec;
        members[object.n_members++] = &row->member;
    }
    Schema__Spec spec = SCHEMA__SPEC__INIT;
    spec.kind_case = SCHEMA__SPEC__KIND_OBJECT;
    spec.object = &object;
    Drv__SchemaReply reply = DRV__SCHEMA_REPLY__INIT;
    reply.spec = object.n_members ? &spec : NULL;
    grpc_reply(call, &reply.base);
}

void serve_config_schema(struct grpc_stream *call, const void *request) {
    reply_with_schema(call, plugin_attributes, ARRAY_SIZE(plugin_attributes));
}

void serve_task_config_schema(struct grpc_stream *call, const void *request) {
    reply_with_schema(call, task_attributes, ARRAY_SIZE(task_attributes));
}

/* HCL gives a map as a list of maps, since it may be written in several blocks. */
static void merge_blocks(json_t *settings, const char *key) {
    const json_t *blocks = json_object_get(settings, key);
    if (!json_is_array(blocks))
        return;
    json_auto_t *merged = json_object();
    for (size_t i = 0; i < json_array_size(blocks); i++)
        if (json_object_update(merged, json_array_get(blocks, i)) < 0)
            return; /* for decoding to refuse */
    json_object_set(settings, key, merged);
}

static int check_path(const char *setting, const char *path, struct error *err) {
    if (*path != '/')
        return error_set(err, ERR_INVALID, "%s: \"%s\" is not an absolute path", setting, path);
    return 0;
}

static int check_paths(const struct plugin_options *options, struct error *err) {
    VEC_EACH (char, path, &options->rootfs)
        if (check_path("rootfs", path, err) < 0)
            return -1;
    VEC_EACH (char, path, &options->private_paths)
        if (check_path("private_paths", path, err) < 0)
            return -1;
    for (size_t i = 0; i < options->chroot_env.count; i++)
        if (check_path("chroot_env", options->chroot_env.pairs[i].key, err) < 0 ||
            check_path("chroot_env", options->chroot_env.pairs[i].value, err) < 0)
            return -1;
    if ((*options->runc_path && check_path("runc_path", options->runc_path, err) < 0) ||
        (*options->init_path && check_path("init_path", options->init_path, err) < 0))
        return -1;
    return check_path("state_dir", options->state_dir, err);
}

static struct plugin_options *read_options(struct span packed, struct error *err) {
    json_auto_t *settings =
        packed.len ? unpack_whole(packed, PLUGIN_MAX_MESSAGE_BYTES, err) : json_null();
    if (!settings)
        return NULL;
    merge_blocks(settings, "chroot_env");
    struct plugin_options *options = json_is_null(settings)
                                         ? record_new(&options_type)
                                         : record_decode(&options_type, settings, err);
    if (options && !*options->state_dir)
        text_replace(&options->state_dir, DEFAULT_STATE_DIR);
    if (options && check_paths(options, err) < 0)
        record_free(&options_type, TAKE(options));
    return options;
}

int served_configure(struct span packed, struct error *err) {
    struct plugin_options *options = read_options(packed, err);
    if (!options)
        return -1;
    record_free(&options_type, served.options);
    served.options = options;
    served.config = (struct node_config){
        .data_dir = "", /* each task tells it */
        .raw_exec_enabled = true,
        .exec.enabled = true,
        .exec.runc_path = options->runc_path,
        .exec.init_path = options->init_path,
        .exec.rootfs = &options->rootfs,
        .exec.chroot_env = &options->chroot_env,
        .exec.settings_files = &options->private_paths,
    };
    served.driver->fingerprint(served.driver, &served.config, &served.health);
    return 0;
}
