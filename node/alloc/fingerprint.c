#include "node/alloc/fingerprint.h"

#include <sys/statvfs.h>
#include <sys/utsname.h>

#include "base/file.h"
#include "base/text.h"
#include "model/exec/file_query.h"
#include "node/task/driver/driver.h"

static void set_number(struct node *node, const char *attribute, int64_t value) {
    AUTO_FREE char *text = xasprintf("%lld", (long long)value);
    string_map_set(&node->attributes, attribute, text);
}

static const char *go_architecture(const char *machine) {
    if (text_equal(machine, "x86_64"))
        return "amd64";
    return text_equal(machine, "aarch64") ? "arm64" : machine;
}

static void describe_kernel(struct node *node) {
    struct utsname system = {0};
    uname(&system);
    string_map_set(&node->attributes, "kernel.name", "linux");
    string_map_set(&node->attributes, "kernel.version", system.release);
    string_map_set(&node->attributes, "kernel.arch", system.machine);
    string_map_set(&node->attributes, "cpu.arch", go_architecture(system.machine));
    string_map_set(&node->attributes, "unique.hostname", system.nodename);
    string_map_set(&node->attributes, FILES_ATTRIBUTE, "true");
}

static void describe_distribution(struct node *node) {
    AUTO_BUF struct buf content = {0};
    struct error err;
    if (file_read("/etc/os-release", 64 * KIB, &content, &err) < 0)
        return;
    AUTO_FREE char *lines = xstrdup(buf_text(&content));
    for (char *rest = lines, *line; (line = strsep(&rest, "\n"));) {
        const char *key = strsep(&line, "=");
        const char *value = line ? strtok_r(line, "\"'", &line) : NULL;
        if (value && text_equal(key, "ID"))
            string_map_set(&node->attributes, "os.name", value);
        else if (value && text_equal(key, "VERSION_ID"))
            string_map_set(&node->attributes, "os.version", value);
    }
}

static void describe_resources(struct node *node, const char *data_dir) {
    struct resources *resources = node->resources = record_new(&resources_type);
    uv_cpu_info_t *cores;
    int count;
    if (uv_cpu_info(&cores, &count) == 0) {
        for (int i = 0; i < count; i++)
            resources->cpu_mhz += cores[i].speed;
        uv_free_cpu_info(cores, count);
        set_number(node, "cpu.numcores", count);
        set_number(node, "cpu.totalcompute", resources->cpu_mhz);
    }
    uint64_t memory = uv_get_total_memory();
    resources->memory_mb = (int64_t)(memory / MIB);
    set_number(node, "memory.totalbytes", (int64_t)memory);
    /* Nomad's CLI shows the disk of this name in the node's stats. */
    string_map_set(&node->attributes, "unique.storage.volume", "data_dir");
    struct statvfs disk;
    if (statvfs(data_dir, &disk) == 0)
        resources->disk_mb = (int64_t)(disk.f_bavail * disk.f_frsize / MIB);
}

static void describe_driver(struct node *node, const struct driver *driver,
                            const struct node_config *config) {
    struct driver_info *info = record_new(&driver_info_type);
    text_replace(&info->name, driver->name);
    driver->fingerprint(driver, config, info);
    vec_push(&node->drivers, info);
    AUTO_FREE char *attribute = xasprintf("driver.%s", driver->name);
    if (info->detected)
        string_map_set(&node->attributes, attribute, "1");
}

struct node *fingerprint_node(const struct node_config *config, const char *id) {
    struct node *node = record_new(&node_type);
    text_replace(&node->id, id);
    text_replace(&node->name, config->name);
    text_replace(&node->datacenter, config->datacenter);
    text_replace(&node->pool, config->pool);
    text_replace(&node->class, config->class);
    text_replace(&node->version, ORCH_VERSION);
    node->protocol = NODE_PROTOCOL;
    string_map_merge(&node->meta, config->meta);
    string_map_set(&node->attributes, "orch.version", ORCH_VERSION);
    describe_kernel(node);
    describe_distribution(node);
    describe_resources(node, config->data_dir);
    for (const struct driver *const *driver = drivers; *driver; driver++)
        describe_driver(node, *driver, config);
    return node;
}
