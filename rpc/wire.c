#include "rpc/wire.h"

#include "base/text.h"

#define CODED_PREFIX "RPC Error:: "
#define HOP_PREFIX "rpc error: "

/* Nomad knows these by their text alone, and sends them with no status. */
static const struct {
    const char *text;
    enum error_code code;
} bare_errors[] = {
    {"Permission denied", ERR_DENIED},      {"ACL token not found", ERR_DENIED},
    {"ACL token expired", ERR_DENIED},      {"Unknown allocation \"", ERR_NOT_FOUND},
    {"Unknown node \"", ERR_NOT_FOUND},     {"No path to node", ERR_NOT_FOUND},
    {"rpc: can't find ", ERR_UNSUPPORTED},  {"Unknown rpc method", ERR_UNSUPPORTED},
    {"No cluster leader", ERR_UNAVAILABLE},
};

static enum error_code code_of_bare(const char *text) {
    for (size_t i = 0; i < ARRAY_SIZE(bare_errors); i++)
        if (text_after(text, bare_errors[i].text))
            return bare_errors[i].code;
    return ERR_FAILED;
}

void rpc_write(struct channel *channel, json_t *value) {
    AUTO_BUF struct buf bytes = {0};
    pack_value(&bytes, value);
    json_decref(value);
    channel_write(channel, buf_span(&bytes));
}

char *rpc_error_text(const struct error *err) {
    if (code_of_bare(err->message) == err->code)
        return xstrdup(err->message);
    return xasprintf(CODED_PREFIX "%d,%s", err->code, err->message);
}

int rpc_error_of_peer(struct error *err, enum error_code code, const char *text) {
    return error_set(err, code, "%s", *text ? text : "the peer failed and gave no reason");
}

int rpc_error_parse(const char *text, struct error *err) {
    while (text_after(text, HOP_PREFIX) && !text_after(text, HOP_PREFIX "code = "))
        text += strlen(HOP_PREFIX);
    char *message;
    const char *coded = text_after(text, CODED_PREFIX);
    long code = coded ? strtol(coded, &message, 10) : 0;
    if (code >= 400 && code < 600 && *message == ',')
        return rpc_error_of_peer(err, (enum error_code)code, message + 1);
    return rpc_error_of_peer(err, code_of_bare(text), text);
}
