#include "rpc/pack.h"

#include <math.h>
#include <msgpack.h>

#include "base/clock.h"
#include "base/text.h"

/* A one-byte value grows a hundredfold in memory, so their number is bounded too. */
#define BYTES_PER_VALUE 16
#define GO_TIME_BYTES 15
#define GO_EPOCH_SECONDS INT64_C(62135596800)

/* Go writes a time as a string of bytes, so only a value's place in a message tells that it is one.
 * These are the types of Nomad's messages that lead to a time. Everything else, and with it every
 * map whose keys a user chooses, is opaque, and nothing below an opaque value is interpreted. */
enum type {
    OPAQUE,
    TIME,
    /* Arguments, a reply or a forwarded result. It wraps objects, or is any one of them. */
    MESSAGE,
    ALLOC,
    TOKEN,
    NODE,
    EVALUATION,
    DEPLOYMENT,
    VOLUME,
    PLUGIN,
    /* Parts of those. */
    FIRST_PART,
    TASK_STATE = FIRST_PART,
    ALLOC_STATE,
    EVENT,
    FINGERPRINT,
    DRAIN,
    GROUP_DEPLOYMENT,
    IDENTITY,
};

/* What is expected of a value: one of the type or a list of them, or else a map of them. */
struct place {
    enum type type;
    bool is_map;
};

static const struct member {
    enum type owner;
    const char *key;
    struct place place;
} schema[] = {
    {MESSAGE, "Result", {.type = MESSAGE}},
    {MESSAGE, "ACLToken", {.type = TOKEN}},
    {MESSAGE, "Established", {.type = TIME}},
    {MESSAGE, "Alloc", {.type = ALLOC}},
    {MESSAGE, "Allocs", {.type = ALLOC}},
    {MESSAGE, "Allocations", {.type = ALLOC}},
    {MESSAGE, "Token", {.type = TOKEN}},
    {MESSAGE, "Identity", {.type = IDENTITY}},
    {MESSAGE, "Tokens", {.type = TOKEN}},
    {MESSAGE, "Node", {.type = NODE}},
    {MESSAGE, "Nodes", {.type = NODE}},
    {MESSAGE, "Eval", {.type = EVALUATION}},
    {MESSAGE, "Evaluations", {.type = EVALUATION}},
    {MESSAGE, "Deployment", {.type = DEPLOYMENT}},
    {MESSAGE, "Volume", {.type = VOLUME}},
    {MESSAGE, "Volumes", {.type = VOLUME}},
    {MESSAGE, "Plugin", {.type = PLUGIN}},
    {ALLOC, "TaskStates", {TASK_STATE, .is_map = true}},
    {ALLOC, "AllocStates", {.type = ALLOC_STATE}},
    {ALLOC, "DeploymentStatus", {.type = EVENT}},
    {TOKEN, "CreateTime", {.type = TIME}},
    {TOKEN, "ExpirationTime", {.type = TIME}},
    {NODE, "Drivers", {FINGERPRINT, .is_map = true}},
    {NODE, "CSIControllerPlugins", {FINGERPRINT, .is_map = true}},
    {NODE, "CSINodePlugins", {FINGERPRINT, .is_map = true}},
    {NODE, "Events", {.type = EVENT}},
    {NODE, "DrainStrategy", {.type = DRAIN}},
    {NODE, "LastDrain", {.type = DRAIN}},
    {EVALUATION, "WaitUntil", {.type = TIME}},
    {EVALUATION, "RelatedEvals", {.type = EVALUATION}},
    {DEPLOYMENT, "TaskGroups", {GROUP_DEPLOYMENT, .is_map = true}},
    {VOLUME, "Allocations", {.type = ALLOC}},
    {PLUGIN, "Allocations", {.type = ALLOC}},
    {TASK_STATE, "StartedAt", {.type = TIME}},
    {TASK_STATE, "FinishedAt", {.type = TIME}},
    {TASK_STATE, "LastRestart", {.type = TIME}},
    {ALLOC_STATE, "Time", {.type = TIME}},
    {EVENT, "Timestamp", {.type = TIME}},
    {FINGERPRINT, "UpdateTime", {.type = TIME}},
    {DRAIN, "ForceDeadline", {.type = TIME}},
    {DRAIN, "StartedAt", {.type = TIME}},
    {DRAIN, "UpdatedAt", {.type = TIME}},
    {GROUP_DEPLOYMENT, "RequireProgressBy", {.type = TIME}},
    {IDENTITY, "ACLToken", {.type = TOKEN}},
};

static struct place place_of(const char *key, struct place parent) {
    if (parent.is_map)
        return (struct place){.type = parent.type};
    for (size_t i = 0; parent.type >= MESSAGE && i < ARRAY_SIZE(schema); i++) {
        const struct member *member = &schema[i];
        if ((member->owner == parent.type ||
             (parent.type == MESSAGE && member->owner < FIRST_PART)) &&
            *member->key == *key && text_equal(member->key, key))
            return member->place;
    }
    return (struct place){.type = OPAQUE};
}

/* A job's TaskGroups is a list, where a deployment's is a map. */
static struct place place_of_items(struct place list) {
    return list.is_map ? (struct place){.type = OPAQUE} : list;
}

static int append(void *out, const char *data, size_t len) {
    buf_append(out, span_of(data, len));
    return 0;
}

static void pack_bytes(msgpack_packer *packer, const void *data, size_t len) {
    msgpack_pack_v4raw(packer, len);
    msgpack_pack_v4raw_body(packer, data, len);
}

static void pack_string(msgpack_packer *packer, const json_t *value, struct place place) {
    int64_t unix_ns;
    struct error not_a_time;
    if (place.type != TIME || time_parse(json_string_value(value), &unix_ns, &not_a_time) < 0) {
        pack_bytes(packer, json_string_value(value), json_string_length(value));
        return;
    }
    uint8_t time[GO_TIME_BYTES] = {1, [13] = 0xff, 0xff};
    store_be(time + 1, 8, (uint64_t)(unix_ns / SECOND_NS + GO_EPOCH_SECONDS));
    store_be(time + 9, 4, (uint64_t)(unix_ns % SECOND_NS));
    pack_bytes(packer, time, sizeof(time));
}

static void pack(msgpack_packer *packer, const json_t *value, struct place place) {
    const char *key;
    size_t index;
    json_t *member;
    if (json_is_object(value)) {
        msgpack_pack_map(packer, json_object_size(value));
        json_object_foreach ((json_t *)value, key, member) {
            pack_bytes(packer, key, strlen(key));
            pack(packer, member, place_of(key, place));
        }
    } else if (json_is_array(value)) {
        msgpack_pack_array(packer, json_array_size(value));
        json_array_foreach (value, index, member)
            pack(packer, member, place_of_items(place));
    } else if (json_is_string(value)) {
        pack_string(packer, value, place);
    } else if (json_is_integer(value)) {
        msgpack_pack_int64(packer, json_integer_value(value));
    } else if (json_is_real(value)) {
        msgpack_pack_double(packer, json_real_value(value));
    } else if (json_is_boolean(value)) {
        json_is_true(value) ? msgpack_pack_true(packer) : msgpack_pack_false(packer);
    } else {
        msgpack_pack_nil(packer);
    }
}

void pack_value(struct buf *out, const json_t *value) {
    msgpack_packer packer;
    msgpack_packer_init(&packer, out, append);
    pack(&packer, value, (struct place){.type = MESSAGE});
}

void pack_opaque(struct buf *out, const json_t *value) {
    msgpack_packer packer;
    msgpack_packer_init(&packer, out, append);
    pack(&packer, value, (struct place){.type = OPAQUE});
}

static json_t *convert_string(const char *data, size_t len, struct place place) {
    if (place.type != TIME || len != GO_TIME_BYTES || data[0] != 1)
        return json_stringn_nocheck(len ? data : "", len);
    uint64_t seconds = load_be((const uint8_t *)data + 1, 8) - GO_EPOCH_SECONDS;
    int64_t nanoseconds = (int64_t)load_be((const uint8_t *)data + 9, 4) % SECOND_NS;
    if (seconds >= INT64_MAX / SECOND_NS) /* Go's zero time is in the year 1 */
        return json_null();
    AUTO_FREE char *text = time_format((int64_t)seconds * SECOND_NS + nanoseconds);
    return json_string(text);
}

static json_t *convert(const msgpack_object *object, struct place place);

static json_t *convert_map(const msgpack_object_map *map, struct place place) {
    json_t *object = json_object();
    for (size_t i = 0; i < map->size; i++) {
        const msgpack_object_kv *entry = &map->ptr[i];
        if (entry->key.type != MSGPACK_OBJECT_STR)
            continue;
        AUTO_FREE char *key = xstrndup(entry->key.via.str.ptr, entry->key.via.str.size);
        json_object_set_new_nocheck(object, key, convert(&entry->val, place_of(key, place)));
    }
    return object;
}

static json_t *convert(const msgpack_object *object, struct place place) {
    const msgpack_object_union *via = &object->via;
    switch (object->type) {
    case MSGPACK_OBJECT_BOOLEAN:
        return json_boolean(via->boolean);
    case MSGPACK_OBJECT_POSITIVE_INTEGER: /* above 2^63 the bits are kept */
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        return json_integer(via->i64);
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        return isfinite(via->f64) ? json_real(via->f64) : json_null();
    case MSGPACK_OBJECT_STR:
        return convert_string(via->str.ptr, via->str.size, place);
    case MSGPACK_OBJECT_BIN:
        return convert_string(via->bin.ptr, via->bin.size, place);
    case MSGPACK_OBJECT_MAP:
        return convert_map(&via->map, place);
    case MSGPACK_OBJECT_ARRAY: {
        json_t *array = json_array();
        for (size_t i = 0; i < via->array.size; i++)
            json_array_append_new(array, convert(&via->array.ptr[i], place_of_items(place)));
        return array;
    }
    default:
        return json_null();
    }
}

/* What a type byte says follows it: a count of `width` bytes, and `fixed` bytes besides. The count
 * is of bytes, or with `values_each` of that many values. */
struct shape {
    uint8_t width, fixed, values_each, count;
};

static struct shape shape_of(uint8_t type) {
    static const struct shape from_c0[32] = {
        [0x04] = {.width = 1},
        {.width = 2},
        {.width = 4},
        {.width = 1, .fixed = 1},
        {.width = 2, .fixed = 1},
        {.width = 4, .fixed = 1},
        {.fixed = 4},
        {.fixed = 8},
        [0x14] = {.fixed = 2},
        {.fixed = 3},
        {.fixed = 5},
        {.fixed = 9},
        {.fixed = 17},
        {.width = 1},
        {.width = 2},
        {.width = 4},
        {.width = 2, .values_each = 1},
        {.width = 4, .values_each = 1},
        {.width = 2, .values_each = 2},
        {.width = 4, .values_each = 2},
    };
    if (type < 0x80 || type >= 0xe0)
        return (struct shape){0};
    if (type < 0xa0)
        return (struct shape){.count = type & 0x0f, .values_each = type < 0x90 ? 2 : 1};
    if (type < 0xc0)
        return (struct shape){.count = type & 0x1f};
    if (type >= 0xcc && type <= 0xd3) /* integers */
        return (struct shape){.fixed = (uint8_t)(1 << (type & 3))};
    return from_c0[type - 0xc0];
}

/* msgpack-c allocates whatever count a header declares, so only whole, bounded values reach it.
 * Returns 1 once `scanned` is the end of the value, 0 if more is needed. */
static int scan(struct unpacker *unpacker, struct span data, struct error *err) {
    if (!unpacker->scanned)
        unpacker->seen = unpacker->owed = 1;
    while (unpacker->owed && unpacker->scanned < data.len) {
        const uint8_t *at = data.data + unpacker->scanned;
        struct shape shape = shape_of(*at);
        if (data.len - unpacker->scanned <= shape.width)
            return 0;
        uint64_t count = shape.width ? load_be(at + 1, shape.width) : shape.count;
        unpacker->scanned += 1 + shape.width + shape.fixed + (shape.values_each ? 0 : count);
        unpacker->seen += count * shape.values_each;
        unpacker->owed += count * shape.values_each - 1;
        if (unpacker->scanned > unpacker->limit ||
            unpacker->seen > unpacker->limit / BYTES_PER_VALUE)
            return error_set(err, ERR_TOO_LARGE, "a message is over %zu bytes or %zu values",
                             unpacker->limit, unpacker->limit / BYTES_PER_VALUE);
    }
    return !unpacker->owed && unpacker->scanned <= data.len;
}

ssize_t unpack_next(struct unpacker *unpacker, struct span data, json_t **value,
                    struct error *err) {
    int whole = scan(unpacker, data, err);
    if (whole <= 0)
        return whole;
    size_t size = unpacker->scanned;
    unpacker->scanned = 0;
    CLEANUP(msgpack_unpacked_destroy) msgpack_unpacked unpacked = {0};
    if (msgpack_unpack_next(&unpacked, (const char *)data.data, size, NULL) !=
        MSGPACK_UNPACK_SUCCESS)
        return error_set(err, ERR_INVALID, "a message is not msgpack, or is nested too deeply");
    *value = convert(&unpacked.data, (struct place){.type = MESSAGE});
    return (ssize_t)size;
}

json_t *unpack_whole(struct span data, size_t limit, struct error *err) {
    json_auto_t *value = NULL;
    ssize_t size = unpack_next(&(struct unpacker){.limit = limit}, data, &value, err);
    if (size > 0 && (size_t)size == data.len)
        return TAKE(value);
    if (size >= 0)
        error_set(err, ERR_INVALID, "a message is not one whole msgpack value");
    return NULL;
}
