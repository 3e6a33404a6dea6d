#include "node/task/container/isolation.h"

#include "base/text.h"

static const struct field bind_fields[] = {
    FIELD(bind, source, "Source", FIELD_STRING),
    FIELD(bind, target, "Target", FIELD_STRING),
    FIELD(bind, writable, "Writable", FIELD_BOOL),
    FIELD(bind, noexec, "NoExec", FIELD_BOOL),
    FIELD(bind, optional, "Optional", FIELD_BOOL),
    FIELD(bind, follows_host, "FollowsHost", FIELD_BOOL),
};
static const struct record_type bind_type = RECORD_TYPE(bind, bind_fields);

static const struct field isolation_fields[] = {
    FIELD(isolation, runc, "Runc", FIELD_STRING),
    FIELD(isolation, init, "Init", FIELD_STRING),
    FIELD(isolation, cgroup, "Cgroup", FIELD_STRING),
    FIELD(isolation, rootfs, "Rootfs", FIELD_STRING),
    FIELD(isolation, binds, "Binds", FIELD_RECORDS, .type = &bind_type),
    FIELD(isolation, volumes, "Volumes", FIELD_RECORDS, .type = &bind_type),
    FIELD(isolation, alloc_dir, "AllocDir", FIELD_STRING),
    FIELD(isolation, private_paths, "PrivatePaths", FIELD_STRINGS),
    FIELD(isolation, network, "Network", FIELD_STRING),
    FIELD(isolation, cpu_mhz, "CPU", FIELD_INT),
    FIELD(isolation, memory_mb, "MemoryMB", FIELD_INT),
};
const struct record_type isolation_type = RECORD_TYPE(isolation, isolation_fields);

static struct bind *add(struct vec *binds, const char *source, const char *target) {
    struct bind *bind = record_new(&bind_type);
    text_replace(&bind->source, source);
    text_replace(&bind->target, target);
    vec_push(binds, bind);
    return bind;
}

struct bind *isolation_bind(struct isolation *isolation, const char *source, const char *target) {
    return add(&isolation->binds, source, target);
}

struct bind *isolation_add_volume(struct isolation *isolation, const char *source,
                                  const char *target) {
    return add(&isolation->volumes, source, target);
}
