#pragma once

#include "base/record.h"

/* The first member of every stored record. The view fills it from the store's revisions. */
struct stamp {
    int64_t create_index, modify_index;
};

#define STAMP_FIELDS(owner)                                                                        \
    FIELD(owner, stamp.create_index, "CreateIndex", FIELD_INT),                                    \
        FIELD(owner, stamp.modify_index, "ModifyIndex", FIELD_INT)
