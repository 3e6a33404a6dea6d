#include "gateway/backend/nomad/backend_private.h"

#include "base/base64.h"
#include "base/clock.h"
#include "base/record.h"
#include "base/text.h"

static void encode_hash(json_t *object) {
    const json_t *hash = json_object_get(object, "Hash");
    if (!json_is_string(hash))
        return;
    AUTO_BUF struct buf text = {0};
    base64_encode(&text, span_of(json_string_value(hash), json_string_length(hash)));
    json_set_text(object, "Hash", buf_text(&text));
}

void nomad_translate_job(json_t *job) {
    /* A dispatched job's input, which RPC has only in Snappy's compressed form. */
    json_object_set_new(job, "Payload", json_null());
}

void nomad_translate_alloc(json_t *alloc) {
    /* Each task's live identity, which RPC gives to any token that may read the job. */
    json_object_del(alloc, "SignedIdentities");
    nomad_translate_job(json_object_get(alloc, "Job"));
}

void nomad_translate_namespace(json_t *namespace) {
    encode_hash(namespace);
}

/* RPC packs the IDs of NUMA nodes as bytes. */
static void translate_topology(json_t *topology) {
    const json_t *bytes = json_object_get(topology, "Nodes");
    json_object_del(topology, "BusAssociativity");
    if (!json_is_string(bytes))
        return;
    json_t *ids = json_array();
    for (size_t i = 0; i < json_string_length(bytes); i++)
        json_array_append_new(ids, json_integer((uint8_t)json_string_value(bytes)[i]));
    json_object_set_new(topology, "Nodes", ids);
}

void nomad_translate_node_stub(json_t *node) {
    const json_t *resources = json_object_get(node, "NodeResources");
    translate_topology(json_object_get(json_object_get(resources, "Processors"), "Topology"));
}

void nomad_translate_node(json_t *node) {
    nomad_translate_node_stub(node);
    json_set_text(node, "SecretID", "");
    /* With an address, Nomad's CLI would take its exec to the node, past the gateway. */
    json_set_text(node, "HTTPAddr", "");
    bool is_draining = json_is_object(json_object_get(node, "DrainStrategy"));
    json_object_set_new(node, "Drain", json_boolean(is_draining));
}

void nomad_translate_token(json_t *token) {
    int64_t ttl_ns = json_int_at(token, "ExpirationTTL");
    AUTO_FREE char *ttl = ttl_ns > 0 ? duration_format(ttl_ns) : xstrdup("");
    json_set_text(token, "ExpirationTTL", ttl);
    encode_hash(token);
}

static void repair_string(json_t *string) {
    size_t length = json_string_length(string);
    json_auto_t *checked = json_stringn(json_string_value(string), length);
    if (checked)
        return;
    AUTO_FREE char *text = text_cut(json_string_value(string), length);
    json_string_set(string, text);
}

void nomad_repair_text(json_t *value) {
    const char *key;
    size_t index;
    json_t *member;
    if (json_is_string(value))
        repair_string(value);
    json_object_foreach (value, key, member)
        nomad_repair_text(member);
    json_array_foreach (value, index, member)
        nomad_repair_text(member);
}
