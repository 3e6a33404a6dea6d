#include "store/snapshot.h"

#include "base/format.h"
#include "base/text.h"
#include "store/tables.h"
#include "store/view_private.h"

static int take_table(struct view *view, const struct table *table, json_t *records,
                      struct error *err) {
    AUTO_FREE char *prefix = xasprintf("%s/", table->name);
    VIEW_EACH (struct stamp, record, view, prefix) {
        AUTO_FREE char *value = table_encode(table, record, err);
        if (!value)
            return -1;
        json_array_append_new(records, json_pack("{ss sI ss}", "Table", table->name, "CreateIndex",
                                                 (json_int_t)record->create_index, "Value", value));
    }
    return 0;
}

json_t *snapshot_take(struct view *view, const char *region, struct error *err) {
    json_auto_t *records = json_array();
    for (const struct table *const *table = all_tables; *table; table++)
        if (!(*table)->leased && !(*table)->is_unsaved &&
            take_table(view, *table, records, err) < 0)
            return NULL;
    json_t *state = json_pack("{ss sI sO}", "Region", region, "Index",
                              (json_int_t)view_revision(view), "Records", records);
    AUTO_FREE char *sum = snapshot_checksum(state);
    return json_pack("{si ss so}", "Format", SNAPSHOT_FORMAT, "SHA256", sum, "State", state);
}

static int read_record(struct snapshot *snapshot, const json_t *json, struct error *err) {
    const char *name = json_text_at(json, "Table"), *value = json_text_at(json, "Value");
    const struct table *const *table = all_tables;
    while (*table && !text_equal((*table)->name, name))
        table++;
    if (!*table)
        return error_set(
            err, ERR_UNSUPPORTED,
            "only a newer orch knows the table \"%s\". Restore with the release that saved it",
            name);
    struct stamp *record = table_decode(*table, value, err);
    if (!record)
        return -1;
    record->create_index = json_int_at(json, "CreateIndex");
    struct snapshot_record *entry = NEW(struct snapshot_record);
    *entry = (struct snapshot_record){*table, record, snapshot->records.count, strlen(value)};
    vec_push(&snapshot->records, entry);
    return 0;
}

static int by_creation(const void *left, const void *right) {
    const struct snapshot_record *a = *(void *const *)left, *b = *(void *const *)right;
    if (a->record->create_index != b->record->create_index)
        return a->record->create_index < b->record->create_index ? -1 : 1;
    return (a->position > b->position) - (a->position < b->position);
}

int snapshot_read(struct snapshot *snapshot, const json_t *document, const char *region,
                  struct error *err) {
    if (snapshot_verify(document, err) < 0)
        return -1;
    const json_t *state = json_object_get(document, "State"), *json;
    if (!text_equal(json_text_at(state, "Region"), region))
        return error_set(err, ERR_INVALID, "the snapshot is of region %s, and the server of %s",
                         json_text_at(state, "Region"), region);
    size_t i;
    json_array_foreach (json_object_get(state, "Records"), i, json)
        if (read_record(snapshot, json, err) < 0)
            return error_wrap(err, "record %zu", i + 1);
    if (snapshot->records.count)
        qsort(snapshot->records.items, snapshot->records.count, sizeof(void *), by_creation);
    return 0;
}

void snapshot_deinit(struct snapshot *snapshot) {
    VEC_EACH (struct snapshot_record, entry, &snapshot->records) {
        record_free(entry->table->type, entry->record);
        free(entry);
    }
    vec_clear(&snapshot->records);
}
