/* The parts of a running server, as all of them see each other. gateway/server.c wires them. */
#pragma once

#include "base/tree.h"
#include "gateway/core/config.h"
#include "stream/bridge.h"

struct server {
    const struct server_config *config;
    char *id;                                     /* new at each start */
    struct address http, rpc;                     /* as listened on */
    struct address http_advertise, rpc_advertise; /* as others reach them */
    struct view *view;
    struct vec endpoints; /* every row; see gateway/core/endpoint.h */
    struct tree backends; /* by region; see gateway/core/backend.h */
    struct metrics *metrics;

    struct rpc_pool *pool;
    struct tree regions; /* see gateway/cluster/regions.h */
    SSL_CTX *dial_tls;
    struct node_links *node_links;
    struct companions *companions;

    struct accounts *accounts;
    struct revoker *revoker;
    struct logins *logins;

    struct disk_space *disk_space;
    struct audit *audit;
    struct recordings *recordings;
    struct archive *archive; /* NULL if there is none */
    struct search *search;

    struct keeper *keeper;
    struct pending_stream *pending_streams;
    struct resumer *resumers;
    struct bridges bridges;

    struct volume_worker *volume_worker;
};
