#include "gateway/audit/recording/gather.h"

#include "base/text.h"
#include "gateway/audit/recording/recorder.h"
#include "gateway/cluster/members.h"

struct question {
    struct gather *gather;
    char *server_id, *server_name;
    struct rpc_pool_call *sent;
    struct recording_read *read; /* in place of an sent, for this server */
};

struct gather {
    int64_t from;
    struct vec questions;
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
    VEC_EACH (struct question, question, &gather->questions) {
        rpc_pool_call_cancel(question->sent);
        recording_read_cancel(question->read);
        free(question->server_id);
        free(question->server_name);
        free(question);
    }
    vec_clear(&gather->questions);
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

static void count_answer(struct gather *gather) {
    if (--gather->unanswered == 0)
        defer(&gather->finish, finish, gather);
}

static void consider(struct question *question, struct segment_name name, struct span entries,
                     const char *problem) {
    struct gathered *result = &question->gather->result;
    struct excerpt *best = &result->best;
    AUTO_FREE char *printable = text_printable(problem);
    if (*problem)
        strings_adopt(&result->obstacles,
                      xasprintf("on server %s, %s", question->server_name, printable));
    bool is_better = !best->entries.len || name.first < best->name.first ||
                     (name.first == best->name.first && name.began_ns < best->name.began_ns);
    struct frame entry;
    struct span rest = entries;
    if (!is_better || name.first < question->gather->from ||
        !segment_take_entry(&rest, (uint64_t)name.first, &entry))
        return;
    best->name = name;
    buf_clear(&best->entries);
    buf_append(&best->entries, entries);
    result->best_server_id = question->server_id;
}

static void on_read(void *ctx, const struct excerpt *excerpt) {
    struct question *question = ctx;
    question->read = NULL;
    consider(question, excerpt->name, buf_span(&excerpt->entries), excerpt->problem.message);
    count_answer(question->gather);
}

static void on_reply(void *ctx, json_t *reply, const struct error *err) {
    struct question *question = ctx;
    struct gathered *result = &question->gather->result;
    question->sent = NULL;
    if (!err) {
        const json_t *entries = json_object_get(reply, "Entries");
        consider(question,
                 (struct segment_name){json_int_at(reply, "Began"), json_int_at(reply, "Offset")},
                 span_of(json_string_value(entries), json_string_length(entries)),
                 json_text_at(reply, "Problem"));
    } else if (err->code == ERR_FULL) {
        result->is_busy = true;
    } else {
        strings_adopt(&result->obstacles, xasprintf("server %s cannot be reached (%s)",
                                                    question->server_name, err->message));
    }
    count_answer(question->gather);
}

static struct question *add_question(struct gather *gather, const char *id, const char *name) {
    struct question *question = NEW(struct question);
    *question = (struct question){gather, .server_id = xstrdup(id), .server_name = xstrdup(name)};
    vec_push(&gather->questions, question);
    gather->unanswered++;
    return question;
}

static bool is_asked(const struct gather *gather, const char *name) {
    VEC_EACH (struct question, question, &gather->questions)
        if (text_equal(question->server_name, name))
            return true;
    return false;
}

struct gather *gather_start(struct server *server, const char *account, const char *recording_name,
                            int64_t from, const struct strings *keepers, gathered_fn *done,
                            void *ctx) {
    struct gather *gather = NEW(struct gather);
    *gather = (struct gather){.from = from, .done = done, .ctx = ctx};
    struct question *own = add_question(gather, server->id, server->config->name);
    own->read = recordings_read(server->recordings, account, recording_name, from, on_read, own);
    if (!own->read) {
        gather->result.is_busy = true;
        count_answer(gather);
        return gather;
    }
    /* Every member, since one that crashed at once may have a part without being listed. */
    json_auto_t *args =
        json_pack("{ss sI}", "Recording", recording_name, "Offset", (json_int_t)from);
    VIEW_EACH (struct member, member, server->view, "member/") {
        if (text_equal(member->id, server->id))
            continue;
        struct question *question = add_question(gather, member->id, member->name);
        question->sent = member_call(server, member->id, EXCERPT_METHOD, args, GATHER_TIMEOUT_MS,
                                     on_reply, question);
    }
    VEC_EACH (char, name, keepers)
        if (!is_asked(gather, name))
            strings_adopt(&gather->result.obstacles, xasprintf("server %s is not running", name));
    return gather;
}
