#include "gateway/session/keeper_search.h"

#include "gateway/cluster/forward.h"
#include "gateway/cluster/members.h"

#define ASK_TIMEOUT_MS 3000

struct search {
    struct call *call;
    void (*not_found)(struct call *call);
    struct vec questions;
    size_t unanswered;
};

struct question {
    struct search *search;
    char *server_id;
    struct rpc_pool_call *outgoing;
};

static void search_free(void *ctx) {
    struct search *search = ctx;
    VEC_EACH (struct question, question, &search->questions) {
        rpc_pool_call_cancel(question->outgoing);
        free(question->server_id);
        free(question);
    }
    vec_clear(&search->questions);
    free(search);
}

/* Takes `server_id`, which is NULL if no keeper was found. */
static void finish(struct search *search, char *server_id) {
    AUTO_FREE char *keeper_id = server_id;
    struct call *call = search->call;
    void (*not_found)(struct call *) = search->not_found;
    call->pending.cancel = NULL;
    search_free(search);
    if (keeper_id)
        forward_to_member(call, keeper_id);
    else
        not_found(call);
}

static void on_answer(void *ctx, json_t *reply, const struct error *err) {
    struct question *question = ctx;
    question->outgoing = NULL;
    if (json_bool_at(reply, "Kept"))
        finish(question->search, TAKE(question->server_id));
    else if (!--question->search->unanswered)
        finish(question->search, NULL);
}

void keeper_search(struct call *call, const char *session_id,
                   void (*not_found)(struct call *call)) {
    CLEANUP(vec_clear) struct vec others = {0};
    members_list_others(call->server, &others);
    struct search *search = NEW(struct search);
    *search = (struct search){call, not_found, .unanswered = others.count};
    call->pending = (struct operation){search_free, search};
    json_auto_t *args = json_pack("{ss}", "SessionID", session_id);
    VEC_EACH (const struct member, member, &others) {
        struct question *question = NEW(struct question);
        *question = (struct question){search, .server_id = xstrdup(member->id)};
        question->outgoing = member_call(call->server, member->id, IS_KEPT_METHOD, args,
                                         ASK_TIMEOUT_MS, on_answer, question);
        vec_push(&search->questions, question);
    }
    if (!others.count)
        finish(search, NULL);
}
