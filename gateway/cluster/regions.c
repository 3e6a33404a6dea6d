#include "gateway/cluster/regions.h"

#include <ctype.h>
#include <openssl/ssl.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"

#define MAX_TOKEN_FILE_BYTES (16 * KIB) /* a workload identity is a JWT */
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define SPACE " \t\r\n"

/* No message quotes the file, since any part of it may be the secret. */
static int load_token(struct rpc_destination *destination, const char *path, struct error *err) {
    AUTO_BUF struct buf file = {0};
    if (file_read(path, MAX_TOKEN_FILE_BYTES, &file, err) < 0)
        return error_wrap(err, "token_file");
    const char *text = buf_text(&file), *file_end = text + buf_span(&file).len;
    const char *start = text_after(text, BYTE_ORDER_MARK) ?: text;
    start += strspn(start, SPACE);
    const char *end = start;
    while (isalnum((unsigned char)*end) || (*end && strchr("-_.", *end)))
        end++;
    if (end == start || end + strspn(end, SPACE) != file_end)
        return error_set(err, ERR_INVALID,
                         "token_file: %s must hold a token's Secret ID and nothing else, in UTF-8",
                         path);
    free(destination->token);
    destination->token = xstrndup(start, (size_t)(end - start));
    return 0;
}

static int add_region(struct server *server, const struct remote_region *remote,
                      struct error *err) {
    SSL_CTX *tls = remote->allows_tls ? server->dial_tls : NULL;
    if (*remote->tls.ca_file && !(tls = tls_context_new(&remote->tls, TLS_DIAL, err)))
        return error_wrap(err, "remote_region \"%s\"", remote->name);
    if (tls && tls == server->dial_tls)
        SSL_CTX_up_ref(tls);
    struct rpc_destination *destination = NEW(struct rpc_destination);
    *destination =
        (struct rpc_destination){remote->name,     &remote->servers,        tls,
                                 remote->is_nomad, remote->tls_server_name, .shim = remote->shim};
    tree_put(&server->regions, remote->name, destination);
    if (*remote->token_file && load_token(destination, remote->token_file, err) < 0)
        return error_wrap(err, "remote_region \"%s\"", remote->name);
    return 0;
}

int regions_open(struct server *server, struct error *err) {
    const struct server_config *config = server->config;
    server->pool = rpc_pool_new();
    if (config->tls_rpc && !(server->dial_tls = tls_context_new(config->tls, TLS_DIAL, err)))
        return -1;
    VEC_EACH (const struct remote_region, remote, &config->remote_regions)
        if (add_region(server, remote, err) < 0)
            return -1;
    return 0;
}

void regions_reload_tokens(struct server *server) {
    VEC_EACH (const struct remote_region, remote, &server->config->remote_regions) {
        struct rpc_destination *destination = tree_get(&server->regions, remote->name);
        struct error err;
        if (!destination || !*remote->token_file)
            continue;
        if (load_token(destination, remote->token_file, &err) < 0)
            log_error("SIGHUP keeps the old token of region %s: %s", remote->name, err.message);
        else
            log_info("SIGHUP has reloaded the token of region %s", remote->name);
    }
}

static void destination_free(void *value) {
    struct rpc_destination *destination = value;
    SSL_CTX_free(destination->tls);
    free(destination->token);
    free(destination);
}

void regions_close(struct server *server) {
    if (server->pool)
        rpc_pool_free(server->pool);
    tree_clear(&server->regions, destination_free);
    SSL_CTX_free(server->dial_tls);
}

const struct rpc_destination *region_named(const struct server *server, const char *name) {
    return tree_get(&server->regions, name);
}
