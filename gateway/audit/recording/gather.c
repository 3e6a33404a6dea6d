#include "gateway/audit/recording/gather.h"

#include "base/text.h"
#include "gateway/audit/archive/archive.h"
#include "gateway/audit/recording/recorder.h"
#include "gateway/cluster/members.h"

struct server_query {
    struct gather *gather;
    char *server_id, *server_name;
    struct rpc_pool_call *call;
    struct recording_read *read; /* for this server, in place of `call` */
};

struct gather {
    struct archive *archive; /* NULL if there is none */
    char *account, *recording_name;
    int64_t from;
    bool has_moved; /* so an older segment, which counts, may be only in the archive */
    struct archive_read *archive_read;
    struct timer patience;
    struct vec queries;
    size_t unanswered;
    struct gathered result;
    struct deferred finish;
    gathered_fn *done;
    void *ctx;
};

json_t *excerpt_encode(const struct excerpt *excerpt) {
    struct span entries = buf_span(&excerpt->entries);
    return json_pack("{sI sI so ss}", "Began", (json_int_t)excerpt->name.began_ns, "Offset",
                     (json_int_t)excerpt->name.first, "Entries",
                     json_stringn_nocheck((const char *)entries.data, entries.len), "Problem",
                     excerpt->problem.message);
}

void gather_cancel(struct gather *gather) {
    VEC_EACH (struct server_query, server_query, &gather->queries) {
        rpc_pool_call_cancel(server_query->call);
        recording_read_cancel(server_query->read);
        free(server_query->server_id);
        free(server_query->server_name);
        free(server_query);
    }
    vec_clear(&gather->queries);
    archive_read_cancel(gather->archive_read);
    timer_stop(&gather->patience);
    free(gather->account);
    free(gather->recording_name);
    defer_cancel(&gather->finish);
    buf_clear(&gather->result.best.entries);
    strings_clear(&gather->result.obstacles);
    free(gather);
}

static void finish(void *ctx) {
    struct gather *gather = ctx;
    gather->done(gather->ctx, &gather->result);
    gather_cancel(gather);
}

static void on_archive_read(void *ctx, const struct excerpt *excerpt) {
    struct gather *gather = ctx;
    struct gathered *result = &gather->result;
    gather->archive_read = NULL;
    if (excerpt->problem.code)
        strings_adopt(&result->obstacles,
                      xasprintf("the archive cannot be read (%s)", excerpt->problem.message));
    if (excerpt->entries.len && excerpt_precedes(excerpt->name, &result->best)) {
        result->best.name = excerpt->name;
        buf_clear(&result->best.entries);
        buf_append(&result->best.entries, buf_span(&excerpt->entries));
        result->best_server_id = NULL;
    }
    finish(gather);
}

static void on_archive_late(void *ctx) {
    struct gather *gather = ctx;
    strings_add(&gather->result.obstacles, "the archive does not answer");
    finish(gather);
}

static void ask_archive(void *ctx) {
    struct gather *gather = ctx;
    struct gathered *result = &gather->result;
    bool has_next = result->best.entries.len && result->best.name.first == gather->from;
    /* While it is down, what the servers have must not wait for it. */
    bool may_have_older =
        (gather->has_moved || result->obstacles.count) && archive_bucket(gather->archive);
    if (gather->archive && !result->is_busy && (!has_next || may_have_older)) {
        gather->archive_read =
            archive_read(gather->archive, gather->account, gather->recording_name, gather->from,
                         on_archive_read, gather);
        result->is_busy = !gather->archive_read;
    }
    if (gather->archive_read)
        timer_start(&gather->patience, GATHER_STEP_MS, on_archive_late, gather);
    else
        finish(gather);
}

static void count_answer(struct gather *gather) {
    if (--gather->unanswered == 0)
        defer(&gather->finish, ask_archive, gather);
}

static void merge_excerpt(struct server_query *server_query, struct segment_name name,
                          struct span entries, const char *problem) {
    struct gathered *result = &server_query->gather->result;
    struct excerpt *best = &result->best;
    AUTO_FREE char *printable = text_printable(problem);
    if (*problem)
        strings_adopt(&result->obstacles,
                      xasprintf("on server %s, %s", server_query->server_name, printable));
    struct frame entry;
    struct span rest = entries;
    if (!excerpt_precedes(name, best) || name.first < server_query->gather->from ||
        !segment_take_entry(&rest, (uint64_t)name.first, &entry))
        return;
    best->name = name;
    buf_clear(&best->entries);
    buf_append(&best->entries, entries);
    result->best_server_id = server_query->server_id;
}

static void on_read(void *ctx, const struct excerpt *excerpt) {
    struct server_query *server_query = ctx;
    server_query->read = NULL;
    merge_excerpt(server_query, excerpt->name, buf_span(&excerpt->entries),
                  excerpt->problem.message);
    count_answer(server_query->gather);
}

static void on_reply(void *ctx, json_t *reply, const struct error *err) {
    struct server_query *server_query = ctx;
    struct gathered *result = &server_query->gather->result;
    server_query->call = NULL;
    if (!err) {
        const json_t *entries = json_object_get(reply, "Entries");
        merge_excerpt(
            server_query,
            (struct segment_name){json_int_at(reply, "Began"), json_int_at(reply, "Offset")},
            span_of(json_string_value(entries), json_string_length(entries)),
            json_text_at(reply, "Problem"));
    } else if (err->code == ERR_FULL) {
        result->is_busy = true;
    } else {
        strings_adopt(&result->obstacles, xasprintf("server %s cannot be reached (%s)",
                                                    server_query->server_name, err->message));
    }
    count_answer(server_query->gather);
}

static struct server_query *add_query(struct gather *gather, const char *id, const char *name) {
    struct server_query *server_query = NEW(struct server_query);
    *server_query =
        (struct server_query){gather, .server_id = xstrdup(id), .server_name = xstrdup(name)};
    vec_push(&gather->queries, server_query);
    gather->unanswered++;
    return server_query;
}

static bool has_query_for(const struct gather *gather, const char *name) {
    VEC_EACH (struct server_query, server_query, &gather->queries)
        if (text_equal(server_query->server_name, name))
            return true;
    return false;
}

struct gather *gather_start(struct server *server, const char *account, const char *recording_name,
                            int64_t from, const struct strings *keepers, gathered_fn *done,
                            void *ctx) {
    struct gather *gather = NEW(struct gather);
    *gather = (struct gather){
        server->archive, xstrdup(account), xstrdup(recording_name), from, keepers->count > 1,
        .done = done,    .ctx = ctx};
    struct server_query *own = add_query(gather, server->id, server->config->name);
    own->read = recordings_read(server->recordings, account, recording_name, from, on_read, own);
    if (!own->read) {
        gather->result.is_busy = true;
        count_answer(gather);
        return gather;
    }
    /* Ask every member: a server that crashed right after taking the session may hold a part
     * without being listed in `keepers`. */
    json_auto_t *args = json_pack("{ss sI si}", "Recording", recording_name, "Offset",
                                  (json_int_t)from, "Format", SEGMENT_FORMAT);
    VIEW_EACH (struct member, member, server->view, "member/") {
        if (text_equal(member->id, server->id))
            continue;
        struct server_query *server_query = add_query(gather, member->id, member->name);
        server_query->call = member_call(server, member->id, EXCERPT_METHOD, args, GATHER_STEP_MS,
                                         on_reply, server_query);
    }
    VEC_EACH (char, name, keepers)
        if (!has_query_for(gather, name))
            strings_adopt(&gather->result.obstacles, xasprintf("server %s is not running", name));
    return gather;
}
