#include "gateway/cluster/regions.h"

#include <openssl/ssl.h>

#include "gateway/cluster/token_file.h"

/* `server->regions` points to its first member. */
struct region {
    struct rpc_destination destination;
    struct token_file *token_file; /* or NULL */
};

static int add_region(struct server *server, const struct remote_region *remote,
                      struct error *err) {
    SSL_CTX *tls = remote->allows_tls ? server->dial_tls : NULL;
    if (*remote->tls.ca_file && !(tls = tls_context_new(&remote->tls, TLS_DIAL, err)))
        return error_wrap(err, "remote_region \"%s\"", remote->name);
    if (tls && tls == server->dial_tls)
        SSL_CTX_up_ref(tls);
    struct region *region = NEW(struct region);
    struct rpc_destination *destination = &region->destination;
    *destination =
        (struct rpc_destination){remote->name,     &remote->servers,        tls,
                                 remote->is_nomad, remote->tls_server_name, .shim = remote->shim};
    tree_put(&server->regions, remote->name, destination);
    if (*remote->token_file &&
        !(region->token_file = token_file_follow(remote->token_file, &destination->token, err)))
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

static void region_free(void *value) {
    struct region *region = value;
    token_file_close(region->token_file);
    SSL_CTX_free(region->destination.tls);
    free(region->destination.token);
    free(region);
}

void regions_close(struct server *server) {
    if (server->pool)
        rpc_pool_free(server->pool);
    tree_clear(&server->regions, region_free);
    SSL_CTX_free(server->dial_tls);
}

const struct rpc_destination *region_named(const struct server *server, const char *name) {
    return tree_get(&server->regions, name);
}
