/* Asking for access, answering, and reading both. */
#include "gateway/requests/endpoints.h"

#include "base/clock.h"
#include "base/id.h"
#include "base/text.h"
#include "gateway/cluster/members.h"
#include "gateway/requests/rights.h"
#include "model/check.h"

#define MAX_PENDING_OF_PERSON 16
#define MAX_STORED_OF_PERSON 256
#define MAX_STORED 20000
/* An older server could take over a session, and would not end it with its grant. */
#define REQUESTS_SERVER_PROTOCOL 5
#define MIN_DURATION_NS SECOND_NS
/* Each new request writes one of 256 markers, by a hash of its person. So a person's requests are
 * stored one at a time, and the limits hold also for those that arrive together. */
#define ASKING_MARKER "access-requests/%.2s"

/* Each row reads those that it needs. */
struct arguments {
    char *id;    /* or the start of one */
    char *state; /* of a list; empty for any */
    char *reason, *comment;
    int64_t duration_ns;
};

static const struct field argument_fields[] = {
    FIELD(arguments, id, "AccessRequestID", FIELD_STRING),
    FIELD(arguments, state, "State", FIELD_STRING),
    FIELD(arguments, reason, "Reason", FIELD_STRING),
    FIELD(arguments, comment, "Comment", FIELD_STRING),
    FIELD(arguments, duration_ns, "Duration", FIELD_DURATION),
};
static const struct record_type arguments_type = RECORD_TYPE(arguments, argument_fields);

static const struct arguments *arguments_of(const struct call *call) {
    return call->request;
}

static int64_t max_duration_ns(const struct call *call) {
    return call->server->config->access_requests.max_duration_ns;
}

/* The leader stores an expiry a moment late, or not at all on a full disk. */
static enum access_request_state state_now(const struct call *call,
                                           const struct access_request *request) {
    bool has_run_out = !access_request_is_over(request) &&
                       clock_now_ns() >= access_request_deadline_ns(request, max_duration_ns(call));
    return has_run_out ? REQUEST_EXPIRED : request->state;
}

static json_t *render(const struct call *call, const struct access_request *request) {
    enum access_request_state state = state_now(call, request);
    struct error ignored;
    bool may_decide = state == REQUEST_PENDING && check_may_decide(call, request, &ignored) == 0;
    bool may_revoke = state <= REQUEST_APPROVED && check_may_revoke(call, request, &ignored) == 0;
    json_t *json = access_request_render(request);
    json_set_text(json, "State", access_request_state_names[state]);
    json_object_set_new(
        json, "May",
        json_pack("{sb sb sb}", "Approve", may_decide, "Deny", may_decide, "Revoke", may_revoke));
    return json;
}

/* Reading. */

static const struct access_request *find(const struct call *call, struct error *err) {
    const char *typed = arguments_of(call)->id;
    if (!*typed) {
        error_set(err, ERR_INVALID, "missing AccessRequestID");
        return NULL;
    }
    struct view *view = call->server->view;
    AUTO_FREE char *prefix = xasprintf("%s/%s", access_request_table.name, typed);
    const struct access_request *match = NULL;
    struct view_cursor cursor;
    for (const struct access_request *each = view_first_quietly(view, &cursor, prefix, ""); each;
         each = view_next(&cursor)) {
        if (!request_is_visible(call, each))
            continue;
        if (match) {
            error_set(err, ERR_INVALID, "\"%s\" begins more than one access request: %s, %s", typed,
                      match->id, each->id);
            return NULL;
        }
        view_note(view, match = each);
    }
    /* A faulty policy hides every request, which its holder would otherwise never learn. */
    const char *fault = acl_fault(call->rights.acl);
    if (!match)
        error_set(err, ERR_NOT_FOUND,
                  "there is no access request \"%s\" that this token may see: %s", typed,
                  *fault ? fault : "another person's takes access-approve or session-read");
    return match;
}

static json_t *get_request(struct call *call, struct error *err) {
    const struct access_request *request = find(call, err);
    return request ? render(call, request) : NULL;
}

static bool is_wanted(const struct call *call, enum access_request_state state) {
    const char *wanted = arguments_of(call)->state;
    return !*wanted || text_equal(wanted, access_request_state_names[state]);
}

static int check_wanted_state(const struct call *call, struct error *err) {
    for (enum access_request_state state = REQUEST_PENDING; state <= REQUEST_EXPIRED; state++)
        if (is_wanted(call, state))
            return 0;
    return error_set(err, ERR_INVALID,
                     "state must be pending, approved, denied, revoked or expired");
}

static char *listed_keys(const struct call *call) {
    return *call->options->prefix ? call_prefix(call, &access_request_table)
                                  : xstrdup(ACCESS_REQUESTS_BY_TIME);
}

static json_t *render_listed(const struct call *call, const void *record) {
    const struct access_request *request = record;
    if ((!text_equal(call->namespace, "*") && !text_equal(call->namespace, request->namespace)) ||
        !request_is_visible(call, request))
        return NULL;
    /* A request that has left the wanted state has changed the list too. */
    view_note(call->server->view, request);
    return is_wanted(call, state_now(call, request)) ? render(call, request) : NULL;
}

/* Writing. */

static int check_length(const char *what, const char *text, struct error *err) {
    return strlen(text) > MAX_REASON_BYTES
               ? error_set(err, ERR_TOO_LARGE, "the %s is over %d bytes", what, MAX_REASON_BYTES)
               : 0;
}

static int check_duration(int64_t duration_ns, int64_t most_ns, const char *why,
                          struct error *err) {
    if (duration_ns >= MIN_DURATION_NS && duration_ns <= most_ns)
        return 0;
    AUTO_FREE char *most = duration_format(most_ns);
    return error_set(err, ERR_INVALID, "the duration must be from 1s to %s, which is %s", most,
                     why);
}

/* Stores the request with the caller's step added. */
static json_t *take_step(const struct call *call, struct txn *txn,
                         const struct access_request *request, enum access_request_state state,
                         int64_t duration_ns, struct error *err) {
    const struct principal *principal = call->principal;
    char *comment = arguments_of(call)->comment;
    if (check_length("comment", comment, err) < 0)
        return NULL;
    CLEANUP(access_request_freep)
    struct access_request *changed = record_copy(&access_request_type, request);
    access_request_add_step(changed, &(struct access_step){
                                         .state = state,
                                         .time_ns = clock_now_ns(),
                                         .duration_ns = duration_ns,
                                         .server_id = call->server->id,
                                         .accessor_id = principal->accessor_id,
                                         .token_name = principal->name,
                                         .person = principal->person,
                                         .person_name = principal->person_name,
                                         .source = (char *)call->caller.source,
                                         .comment = comment,
                                     });
    txn_put(txn, &access_request_table, changed);
    return render(call, changed);
}

/* Some of the stored requests. */
struct tally {
    int count, pending;
    const struct access_request *oldest_over;
};

/* Sessions name the requests that were approved, so asking again and again must not erase those. */
static bool goes_before(const struct access_request *a, const struct access_request *b) {
    bool was_a_approved = a->expiration_time_ns, was_b_approved = b->expiration_time_ns;
    return was_a_approved == was_b_approved ? a->create_time_ns < b->create_time_ns
                                            : was_b_approved;
}

static struct tally count_requests(const struct call *call, const char *prefix) {
    struct tally tally = {0};
    VIEW_EACH (struct access_request, each, call->server->view, prefix) {
        tally.count++;
        tally.pending += state_now(call, each) == REQUEST_PENDING;
        if (access_request_is_over(each) &&
            (!tally.oldest_over || goes_before(each, tally.oldest_over)))
            tally.oldest_over = each;
    }
    return tally;
}

/* A person who has their number pays with their own oldest, so that a flood deletes nobody else's.
 */
static int make_room(const struct call *call, struct txn *txn, struct error *err) {
    AUTO_FREE char *own_keys = access_requests_of_person(call->region, call->principal->person);
    struct tally tally = count_requests(call, own_keys);
    if (tally.pending >= MAX_PENDING_OF_PERSON)
        return error_set(err, ERR_FULL,
                         "this person has %d pending access requests, which is the most: withdraw "
                         "one with \"orch access revoke\"",
                         MAX_PENDING_OF_PERSON);
    bool has_own_number = tally.count >= MAX_STORED_OF_PERSON;
    if (!has_own_number) {
        tally = count_requests(call, ACCESS_REQUESTS_BY_TIME);
        if (tally.count < MAX_STORED)
            return 0;
    }
    if (!tally.oldest_over)
        return error_set(
            err, ERR_FULL,
            "%s has %d access requests that are pending or approved, which is the most",
            has_own_number ? "this person" : "the store", tally.count);
    txn_delete(txn, &access_request_table, tally.oldest_over);
    return 0;
}

static int check_question(const struct call *call, struct error *err) {
    const struct arguments *arguments = arguments_of(call);
    const char *job_id = call->options->job_id;
    if (check_may_ask(call, job_id, err) < 0 ||
        check_identifier("namespace", call->namespace, "-", err) < 0 ||
        check_name("job ID", job_id, " *", err) < 0 ||
        check_length("reason", arguments->reason, err) < 0)
        return -1;
    if (!arguments->reason[strspn(arguments->reason, " \t\r\n")])
        return error_set(err, ERR_INVALID, "the reason is missing");
    return check_duration(arguments->duration_ns, max_duration_ns(call),
                          "access_requests.max_duration", err);
}

static json_t *ask(struct call *call, struct txn *txn, struct error *err) {
    const struct principal *principal = call->principal;
    if (check_question(call, err) < 0 ||
        members_check_protocol(call->server->view, REQUESTS_SERVER_PROTOCOL, "access requests",
                               err) < 0 ||
        make_room(call, txn, err) < 0)
        return NULL;
    AUTO_FREE char *id = id_new();
    AUTO_FREE char *hash = secret_hash(principal->person);
    AUTO_FREE char *marker = xasprintf(ASKING_MARKER, hash);
    txn_put(txn, &marker_table, &(struct marker){.name = marker, .value = id});
    const struct access_request request = {
        .id = id,
        .region = (char *)call->region,
        .namespace = (char *)call->namespace,
        .job_id = call->options->job_id,
        .person = principal->person,
        .person_name = principal->person_name,
        .accessor_id = principal->accessor_id,
        .reason = arguments_of(call)->reason,
    };
    return take_step(call, txn, &request, REQUEST_PENDING, arguments_of(call)->duration_ns, err);
}

/* Of two answers at once, one conflicts, and then ends here. */
static const struct access_request *find_to_decide(const struct call *call, struct error *err) {
    const struct access_request *request = find(call, err);
    if (!request || check_may_decide(call, request, err) < 0)
        return NULL;
    enum access_request_state state = state_now(call, request);
    if (state == REQUEST_PENDING)
        return request;
    AUTO_FREE char *author = access_step_author(access_request_step(request, state));
    error_set(err, ERR_CONFLICT, "the request is no longer pending: it is %s%s%s",
              access_request_state_names[state], *author ? " by " : "", author);
    return NULL;
}

static json_t *approve_request(struct call *call, struct txn *txn, struct error *err) {
    const struct access_request *request = find_to_decide(call, err);
    if (!request)
        return NULL;
    int64_t duration_ns = arguments_of(call)->duration_ns ?: request->duration_ns;
    if (check_duration(duration_ns, request->duration_ns, "what was asked for", err) < 0)
        return NULL;
    return take_step(call, txn, request, REQUEST_APPROVED, MIN(duration_ns, max_duration_ns(call)),
                     err);
}

static json_t *deny_request(struct call *call, struct txn *txn, struct error *err) {
    const struct access_request *request = find_to_decide(call, err);
    return request ? take_step(call, txn, request, REQUEST_DENIED, request->duration_ns, err)
                   : NULL;
}

/* By the stored state, since another server's clock may not show that it has run out. */
static json_t *revoke_request(struct call *call, struct txn *txn, struct error *err) {
    const struct access_request *request = find(call, err);
    if (!request || check_may_revoke(call, request, err) < 0)
        return NULL;
    if (access_request_is_over(request))
        return render(call, request);
    json_t *revoked = take_step(call, txn, request, REQUEST_REVOKED, request->duration_ns, err);
    /* A full store takes only a deletion. The call's own audit lines then say who revoked it. */
    if (view_is_full(call->server->view))
        txn_delete(txn, &access_request_table, request);
    return revoked;
}

/* Whatever the anonymous policy holds, nobody answers without a name for the audit log. */
static bool has_token(const struct call *call, const char *namespace) {
    return *call->principal->accessor_id || call->principal->is_management;
}

static const struct listing requests = {listed_keys, NULL, render_listed};

/* The rights go by the job, so each handler judges its caller. */
#define ROW(name, route)                                                                           \
    .method = "AccessRequest." name, .routes = {route}, .request = &arguments_type,                \
    .access = ACCESS_ANY_CALLER, .is_served_locally = true

const struct endpoint access_request_endpoints[] = {
    {
        ROW("List", "GET /v1/access/requests"),
        .reply_key = "AccessRequests",
        .list = &requests,
        .check = check_wanted_state,
    },
    {
        ROW("Get", "GET /v1/access/request/{AccessRequestID}"),
        .reply_key = "AccessRequest",
        .read = get_request,
    },
    {
        ROW("Create", "PUT /v1/access/requests"),
        .reply_key = "AccessRequest",
        .write = ask,
        .written = stamp_result,
    },
    {
        ROW("Approve", "PUT /v1/access/request/{AccessRequestID}/approve"),
        .reply_key = "AccessRequest",
        .allows = has_token,
        .write = approve_request,
        .written = stamp_result,
    },
    {
        ROW("Deny", "PUT /v1/access/request/{AccessRequestID}/deny"),
        .reply_key = "AccessRequest",
        .allows = has_token,
        .write = deny_request,
        .written = stamp_result,
    },
    {
        ROW("Revoke", "PUT /v1/access/request/{AccessRequestID}/revoke"),
        .reply_key = "AccessRequest",
        .may_revoke = true,
        .is_stop = true,
        .allows = has_token,
        .write = revoke_request,
        .written = stamp_result,
    },
    {0},
};
