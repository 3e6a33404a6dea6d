#include "model/exec/file_query.h"

static const struct field file_query_fields[] = {
    FIELD(file_query, alloc_id, "AllocID", FIELD_STRING),
    FIELD(file_query, path, "Path", FIELD_STRING),
    FIELD(file_query, after, "NextToken", FIELD_STRING),
    FIELD(file_query, page_size, "PerPage", FIELD_INT),
    FIELD(file_query, origin, "Origin", FIELD_STRING),
    FIELD(file_query, offset, "Offset", FIELD_INT),
    FIELD(file_query, file_number, "FileNumber", FIELD_INT),
    FIELD(file_query, end, "End", FIELD_INT),
    FIELD(file_query, limit, "Limit", FIELD_INT),
    FIELD(file_query, follow, "Follow", FIELD_BOOL, .initial = true),
    FIELD(file_query, until_dead, "UntilDead", FIELD_BOOL),
    FIELD(file_query, is_plain, "PlainText", FIELD_BOOL),
};
const struct record_type file_query_type = RECORD_TYPE(file_query, file_query_fields);
