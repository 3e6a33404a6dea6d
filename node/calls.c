#include "node/calls.h"

#include "base/text.h"
#include "stream/log_feed.h"

static const struct node_call calls[] = {
    {EXEC_METHOD, .stream = call_exec_start},
    {"ClientAllocations.Checks", .unary = call_checks},
    {ATTACH_METHOD, .stream = call_exec_attach},
    {LOGS_METHOD, .stream = call_logs},
};

const struct node_call *node_call_named(const char *method) {
    for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
        if (text_equal(calls[i].method, method))
            return &calls[i];
    return NULL;
}
