#include "node/task/plugin/host/facts.h"

#include "base/text.h"
#include "model/check.h"

#define MAX_ATTRIBUTES 128

static const struct field facts_fields[] = {
    FIELD(plugin_facts, name, "Name", FIELD_STRING),
    FIELD(plugin_facts, default_user, "DefaultUser", FIELD_STRING),
    FIELD(plugin_facts, isolates_files, "IsolatesFiles", FIELD_BOOL),
    FIELD(plugin_facts, has_images, "HasImages", FIELD_BOOL),
    FIELD(plugin_facts, mounts_volumes, "MountsVolumes", FIELD_BOOL),
    FIELD(plugin_facts, sends_signals, "SendsSignals", FIELD_BOOL),
    FIELD(plugin_facts, has_exec_options, "HasExecOptions", FIELD_BOOL),
    FIELD(plugin_facts, joins_networks, "JoinsNetworks", FIELD_BOOL),
    FIELD(plugin_facts, creates_networks, "CreatesNetworks", FIELD_BOOL),
    FIELD(plugin_facts, has_own_logs, "HasOwnLogs", FIELD_BOOL),
};

const struct record_type plugin_facts_type = RECORD_TYPE(plugin_facts, facts_fields);

int plugin_info_check(const Drv__PluginInfo *info, struct error *err) {
    if (info->type != DRV__PLUGIN_TYPE__DRIVER)
        return error_set(err, ERR_UNSUPPORTED, "it is not a task driver");
    for (size_t i = 0; i < info->n_api_versions; i++)
        if (text_equal(info->api_versions[i], PLUGIN_API_VERSION))
            return check_identifier("its name", info->name, "-_.", err);
    return error_set(err, ERR_UNSUPPORTED, "it does not speak " PLUGIN_API_VERSION);
}

static char *attribute_text(const Drv__Attribute *value) {
    if (value->value_case == DRV__ATTRIBUTE__VALUE_REAL)
        return xasprintf("%.15g%s", value->real, value->unit);
    if (value->value_case == DRV__ATTRIBUTE__VALUE_WHOLE)
        return xasprintf("%lld%s", (long long)value->whole, value->unit);
    if (value->value_case == DRV__ATTRIBUTE__VALUE_FLAG)
        return xstrdup(value->flag ? "true" : "false");
    return xstrdup(value->value_case == DRV__ATTRIBUTE__VALUE_TEXT ? value->text : "");
}

void fingerprint_read_attributes(const Drv__Fingerprint *print, struct string_map *attributes) {
    string_map_clear(attributes);
    for (size_t i = 0; i < MIN(print->n_attributes, MAX_ATTRIBUTES); i++) {
        const Drv__Fingerprint__Entry *entry = print->attributes[i];
        AUTO_FREE char *text = entry->value ? attribute_text(entry->value) : NULL;
        char key[PLUGIN_MAX_TEXT_BYTES], value[PLUGIN_MAX_TEXT_BYTES];
        text_copy(key, sizeof(key), entry->key);
        text_copy(value, sizeof(value), text ?: "");
        string_map_set(attributes, key, value);
    }
}

void plugin_facts_read(struct plugin_facts *facts, const Drv__CapabilitiesReply *reply) {
    static const Drv__Capabilities none = DRV__CAPABILITIES__INIT;
    const Drv__Capabilities *can = reply->capabilities ?: &none;
    char user[MAX_NAME_BYTES];
    text_copy(user, sizeof(user), can->default_user);
    text_replace(&facts->default_user, user);
    facts->has_images =
        can->file_isolation == DRV__CAPABILITIES__FILE_ISOLATION__IMAGE && !can->exec_options;
    facts->isolates_files = can->file_isolation == DRV__CAPABILITIES__FILE_ISOLATION__IMAGE ||
                            can->file_isolation == DRV__CAPABILITIES__FILE_ISOLATION__CHROOT;
    facts->mounts_volumes = !can->no_mounts;
    facts->sends_signals = can->send_signals;
    facts->has_exec_options = can->exec_options;
    facts->creates_networks = can->must_create_network;
    facts->has_own_logs = can->disable_log_collection;
    for (size_t i = 0; i < can->n_network_modes; i++)
        facts->joins_networks |= can->network_modes[i] == DRV__NETWORK_MODE__GROUP;
}
