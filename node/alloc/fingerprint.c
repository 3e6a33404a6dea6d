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

/* The highest speed, where the kernel tells it: that of the moment is low on an idle machine. */
static int64_t core_mhz(int core, int64_t current_mhz) {
    AUTO_FREE char *path =
        xasprintf("/sys/devices/system/cpu/cpu%d/cpufreq/cpuinfo_max_freq", core);
    AUTO_BUF struct buf khz = {0};
    struct error ignored;
    return file_read(path, 4 * KIB, &khz, &ignored) == 0 ? strtoll(buf_text(&khz), NULL, 10) / 1000
                                                         : current_mhz;
}

/* Returns the MHz of all cores, or 0 if the machine does not tell them. */
static int64_t describe_cores(struct node *node) {
    uv_cpu_info_t *cores;
    int count;
    int64_t mhz = 0;
    if (uv_cpu_info(&cores, &count) != 0)
        return 0;
    for (int i = 0; i < count; i++)
        mhz += core_mhz(i, cores[i].speed);
    uv_free_cpu_info(cores, count);
    set_number(node, "cpu.numcores", count);
    return mhz;
}

/* An amount of 0 is unknown, and stays so. */
static int reserve(const char *name, int64_t *amount, int64_t reserved, struct error *err) {
    if (*amount && reserved >= *amount)
        return error_set(err, ERR_INVALID,
                         "client.reserved.%s = %lld leaves nothing of the node's %lld for tasks",
                         name, (long long)reserved, (long long)*amount);
    *amount -= *amount ? reserved : 0;
    return 0;
}

static int describe_resources(struct node *node, const struct node_config *config,
                              struct error *err) {
    const struct capacity_settings *capacity = &config->capacity;
    struct resources *resources = node->resources = record_new(&resources_type);
    int64_t measured_mhz = describe_cores(node);
    resources->cpu_mhz = capacity->cpu_mhz ?: measured_mhz;
    set_number(node, "cpu.totalcompute", resources->cpu_mhz);
    int64_t memory =
        capacity->memory_mb ? capacity->memory_mb * (int64_t)MIB : (int64_t)uv_get_total_memory();
    resources->memory_mb = memory / (int64_t)MIB;
    set_number(node, "memory.totalbytes", memory);
    /* Nomad's CLI shows the disk of this name in the node's stats. */
    string_map_set(&node->attributes, "unique.storage.volume", "data_dir");
    struct statvfs disk;
    if (statvfs(config->data_dir, &disk) == 0) {
        resources->disk_mb = (int64_t)(disk.f_bavail * disk.f_frsize / MIB);
        set_number(node, "unique.storage.bytesfree", (int64_t)(disk.f_bavail * disk.f_frsize));
        set_number(node, "unique.storage.bytestotal", (int64_t)(disk.f_blocks * disk.f_frsize));
    }
    if (reserve("cpu", &resources->cpu_mhz, capacity->reserved_cpu_mhz, err) < 0)
        return -1;
    return reserve("memory", &resources->memory_mb, capacity->reserved_memory_mb, err);
}

/* Its first IPv4 address, or else its first IPv6 address that is not link-local. */
static int find_address(const char *interface, char *ip, size_t size, struct error *err) {
    uv_interface_address_t *all;
    int count, status = uv_interface_addresses(&all, &count);
    if (status != 0)
        return error_set(err, ERR_FAILED, "list the interfaces: %s", uv_strerror(status));
    *ip = '\0';
    for (int i = 0; i < count; i++) {
        if (!text_equal(all[i].name, interface))
            continue;
        if (all[i].address.address4.sin_family == AF_INET) {
            uv_ip4_name(&all[i].address.address4, ip, size);
            break;
        }
        if (!*ip && !IN6_IS_ADDR_LINKLOCAL(&all[i].address.address6.sin6_addr))
            uv_ip6_name(&all[i].address.address6, ip, size);
    }
    uv_free_interface_addresses(all, count);
    return *ip ? 0
               : error_set(err, ERR_INVALID, "no interface \"%s\" is up and has an address",
                           interface);
}

static int describe_network(struct node *node, const char *interface, struct error *err) {
    char ip[INET6_ADDRSTRLEN] = "127.0.0.1";
    if (*interface && find_address(interface, ip, sizeof(ip), err) < 0)
        return error_wrap(err, "client.network_interface");
    string_map_set(&node->attributes, "unique.network.ip-address", ip);
    return 0;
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

struct node *fingerprint_node(const struct node_config *config, const char *id, struct error *err) {
    CLEANUP(node_freep) struct node *node = record_new(&node_type);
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
    if (describe_resources(node, config, err) < 0 ||
        describe_network(node, config->network_interface, err) < 0)
        return NULL;
    for (const struct driver *const *driver = drivers; *driver; driver++)
        describe_driver(node, *driver, config);
    return TAKE(node);
}
