/* Plain structs described by a table of fields, from which they are encoded, decoded, copied and
 * freed. A record's strings are never NULL. */
#pragma once

#include <jansson.h>

#include "base/buf.h"
#include "base/error.h"
#include "base/vec.h"

enum field_kind {
    FIELD_STRING,     /* char * */
    FIELD_BOOL,       /* bool */
    FIELD_INT,        /* int64_t */
    FIELD_DURATION,   /* int64_t of nanoseconds; "30s" is also read */
    FIELD_TIME,       /* int64_t of Unix nanoseconds; RFC 3339, or null for 0 */
    FIELD_ENUM,       /* an enum, written as its entry in `names` */
    FIELD_STRINGS,    /* struct strings */
    FIELD_STRING_MAP, /* struct string_map */
    FIELD_RECORD,     /* a pointer to a `type`, or NULL */
    FIELD_RECORDS,    /* struct vec of `type` */
    FIELD_RECORD_MAP, /* the same, written as an object keyed by each record's first field */
    FIELD_JSON,       /* json_t *, or NULL: for what only another component understands */
};

struct field {
    const char *key;
    size_t offset;
    enum field_kind kind;
    const struct record_type *type;
    const char *const *names; /* ends with NULL */
    int64_t initial;          /* of a number, duration or bool that the input leaves out */
};

/* FIELD(job, groups, "TaskGroups", FIELD_RECORDS, .type = &group_type) */
#define FIELD(owner, member, name, ...)                                                            \
    { .key = (name), .offset = offsetof(struct owner, member), .kind = __VA_ARGS__ }

struct record_type {
    size_t size;
    const struct field *fields;
    size_t field_count;
};

#define RECORD_TYPE(owner, table)                                                                  \
    { sizeof(struct owner), (table), ARRAY_SIZE(table) }

NEVER_NULL void *record_new(const struct record_type *type);
/* Copies the fields of the table; other members are zero in the copy. */
NEVER_NULL void *record_copy(const struct record_type *type, const void *record);
bool record_equal(const struct record_type *type, const void *a, const void *b);
/* Takes NULL. */
void record_free(const struct record_type *type, void *record);
json_t *record_encode(const struct record_type *type, const void *record);
/* Keys match in any case, as in Go. Unknown keys are skipped and null counts as absent. Fails with
 * ERR_INVALID and the path of the field. */
MUST_USE void *record_decode(const struct record_type *type, const json_t *json, struct error *err);

/* Declares `<name>_type`, and `<name>_freep` for CLEANUP. */
#define DECLARE_RECORD(name)                                                                       \
    extern const struct record_type name##_type;                                                   \
    static inline void name##_freep(struct name **record) {                                        \
        record_free(&name##_type, *record);                                                        \
    }

/* Members of a JSON object that has no record. Absent or of another type, they are "", 0, false. */
const char *json_text_at(const json_t *object, const char *key);
int64_t json_int_at(const json_t *object, const char *key);
bool json_bool_at(const json_t *object, const char *key);
/* Sets a string member; the bytes need not be UTF-8. */
void json_set_text(json_t *object, const char *key, const char *text);
json_t *json_from_strings(const struct strings *strings);

/* Estimates for bounding the memory of a peer's JSON, where three bytes of text can cost
 * hundreds. */

/* About how many bytes the parsed value would take. The text need not be valid. */
size_t json_parsed_size(struct span text);
/* About how many bytes a value takes now. */
size_t json_held_size(json_t *value);
