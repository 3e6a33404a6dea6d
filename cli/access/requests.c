/* `access request`, `approve`, `deny`, `revoke`, `list` and `status`. */

#include "base/clock.h"
#include "base/loop.h"
#include "base/record.h"
#include "base/text.h"
#include "cli/core/commands.h"
#include "cli/core/output.h"
#include "cli/core/request.h"

#define EXIT_NOT_APPROVED 2
#define DEFAULT_DURATION "1h"
#define DEFAULT_LIMIT 50
#define SHORT_REASON_BYTES 60
#define RETRY_PAUSE_MS 500
#define MAX_OUTAGE_MINUTES 10

#define WAIT_FLAG                                                                                  \
    { "wait", FLAG_BOOL, NULL, "Wait for the answer, and exit with 2 unless it is an approval." }
#define COMMENT_FLAG                                                                               \
    { "comment", FLAG_STRING, "TEXT", "Why, for the asker and the audit log." }

static bool has_state(const json_t *request, const char *state) {
    return text_equal(json_text_at(request, "State"), state);
}

/* Adds "For", the duration as text, and "ShortReason". */
static void describe(json_t *request) {
    const char *reason = json_text_at(request, "Reason");
    AUTO_FREE char *duration = duration_format(json_int_at(request, "Duration"));
    AUTO_FREE char *start = text_cut(reason, SHORT_REASON_BYTES);
    AUTO_FREE char *cut = xasprintf("%s%s", start, text_equal(start, reason) ? "" : "...");
    json_set_text(request, "For", duration);
    json_set_text(request, "ShortReason", cut);
}

static char *expiry_of(const json_t *request) {
    int64_t unix_ns;
    struct error ignored;
    return time_parse(json_text_at(request, "ExpirationTime"), &unix_ns, &ignored) == 0
               ? time_format(unix_ns - unix_ns % SECOND_NS)
               : xstrdup("?");
}

/* What has become of a request that is no longer pending. */
static char *outcome_of(const json_t *request) {
    bool is_revoked = has_state(request, "revoked");
    const char *id = json_text_at(request, "ID"), *state = json_text_at(request, "State");
    const char *who = json_text_at(request, is_revoked ? "RevokedBy" : "DecidedBy");
    const char *comment = json_text_at(request, is_revoked ? "RevokeComment" : "Comment");
    if (has_state(request, "expired"))
        return xasprintf("Request \"%s\" has expired%s", id, *who ? "" : " with no answer");
    AUTO_BUF struct buf line = {0};
    buf_printf(&line, "Request \"%s\" was %s by %s", id, state, who);
    if (has_state(request, "approved")) {
        AUTO_FREE char *expiry = expiry_of(request);
        buf_printf(&line, ": %s may exec in job \"%s\" of namespace \"%s\" until %s",
                   json_text_at(request, "PersonName"), json_text_at(request, "JobID"),
                   json_text_at(request, "Namespace"), expiry);
    }
    if (*comment)
        buf_printf(&line, " (%s)", comment);
    return xstrdup(buf_text(&line));
}

/* Replaces `*request` with its form once it is no longer pending. */
static int await_answer(const struct api *api, json_t **request, struct error *err) {
    uint64_t failing_since_ns = 0;
    for (int64_t index = 0; has_state(*request, "pending");) {
        json_t *newer =
            api_await(api, &index, err, "/v1/access/request/%s", json_text_at(*request, "ID"));
        if (newer) {
            json_decref(*request);
            *request = newer;
            failing_since_ns = 0;
            continue;
        }
        bool may_pass = err->code >= ERR_FAILED || err->code == ERR_FULL;
        if (!failing_since_ns && may_pass) {
            failing_since_ns = uv_hrtime();
            print_problem("still waiting, and trying again: %s", err->message);
        }
        if (!may_pass || uv_hrtime() - failing_since_ns > MAX_OUTAGE_MINUTES * MINUTE_NS)
            return error_wrap(err, "request \"%s\" is stored, but waiting for its answer failed",
                              json_text_at(*request, "ID"));
        uv_sleep(RETRY_PAUSE_MS);
    }
    return 0;
}

/* A slip of the keyboard would otherwise show only after somebody has approved it. */
static void warn_of_unknown_job(const struct api *api, const json_t *request) {
    const char *job_id = json_text_at(request, "JobID");
    struct error err;
    json_auto_t *job = api_get(api, &err, "/v1/job/%s", job_id);
    if (!job && err.code == ERR_NOT_FOUND)
        print_problem("warning: namespace \"%s\" has no job \"%s\"",
                      json_text_at(request, "Namespace"), job_id);
}

static int add_duration(json_t *body, const char *text, struct error *err) {
    int64_t duration_ns;
    if (duration_parse(text, &duration_ns, err) < 0)
        return error_wrap(err, "-for");
    /* To the server, 0 is "as long as asked". */
    if (!duration_ns)
        return error_set(err, ERR_INVALID, "-for must be more than 0");
    return json_object_set_new(body, "Duration", json_integer(duration_ns));
}

static int ask(const struct api *api, const struct invocation *invocation, struct error *err) {
    const char *job_id = flag_string(invocation, "job", "");
    const char *reason = flag_string(invocation, "reason", "");
    bool is_json = flag_bool(invocation, "json", false);
    bool waits = flag_bool(invocation, "wait", false);
    if (!*job_id || !*reason)
        return error_set(err, ERR_INVALID, "give the job with -job, and say why with -reason");
    json_auto_t *body = json_object();
    json_set_text(body, "JobID", job_id);
    json_set_text(body, "Reason", reason);
    if (add_duration(body, flag_string(invocation, "for", DEFAULT_DURATION), err) < 0)
        return -1;
    json_auto_t *request = api_put(api, body, err, "/v1/access/requests");
    if (!request)
        return -1;
    if (!is_json)
        print_line("%s", json_text_at(request, "ID"));
    warn_of_unknown_job(api, request);
    if (waits) {
        print_problem("waiting for somebody to run \"orch access approve %.*s\"", SHORT_ID_LENGTH,
                      json_text_at(request, "ID"));
        if (await_answer(api, &request, err) < 0)
            return -1;
        AUTO_FREE char *outcome = outcome_of(request);
        print_problem("%s", outcome);
    }
    if (is_json)
        print_json(request);
    return waits && !has_state(request, "approved") ? EXIT_NOT_APPROVED : 0;
}

const struct command access_request_command = {
    .name = "access request",
    .summary = "Ask for exec in one job, for a limited time.",
    .details = "Takes a token from \"orch login\" that has access-request for the job. Prints the\n"
               "request's ID. The time starts when another person approves.\n"
               "\n"
               "  orch access request -job web -for 1h -reason \"ticket 4711\" -wait\n",
    .flags =
        (const struct flag[]){
            {"job", FLAG_STRING, "JOB", "The job's whole ID."},
            {"for", FLAG_STRING, "DURATION", "For how long (default " DEFAULT_DURATION ")."},
            {"reason", FLAG_STRING, "TEXT", "Why, for the approver and the audit log."},
            WAIT_FLAG,
            JSON_FLAG,
            {0},
        },
    .call = ask,
};

static const char *id_argument(const struct invocation *invocation, struct error *err) {
    if (*invocation->args.items[0])
        return invocation->args.items[0];
    error_set(err, ERR_INVALID, "the request's ID is empty");
    return NULL;
}

static int take_step(const struct api *api, const struct invocation *invocation, const char *verb,
                     json_t *body, struct error *err) {
    const char *id = id_argument(invocation, err);
    json_set_text(body, "Comment", flag_string(invocation, "comment", ""));
    json_auto_t *request =
        id ? api_put(api, body, err, "/v1/access/request/%s/%s", id, verb) : NULL;
    if (!request)
        return -1;
    AUTO_FREE char *outcome = outcome_of(request);
    if (flag_bool(invocation, "json", false))
        print_json(request);
    else
        print_line("%s", outcome);
    return 0;
}

static int approve(const struct api *api, const struct invocation *invocation, struct error *err) {
    json_auto_t *body = json_object();
    const char *duration = flag_string(invocation, "for", NULL);
    if (duration && add_duration(body, duration, err) < 0)
        return -1;
    return take_step(api, invocation, "approve", body, err);
}

const struct command access_approve_command = {
    .name = "access approve",
    .arguments = "REQUEST-PREFIX",
    .summary = "Grant another person's request, from now on.",
    .details = "Takes a token from \"orch login\" that has access-approve for the job, or a\n"
               "management token. Nobody can approve their own request.\n",
    .flags =
        (const struct flag[]){
            {"for", FLAG_STRING, "DURATION", "Grant a shorter time than was asked for."},
            COMMENT_FLAG,
            JSON_FLAG,
            {0},
        },
    .min_args = 1,
    .max_args = 1,
    .call = approve,
};

static const struct flag comment_flags[] = {COMMENT_FLAG, JSON_FLAG, {0}};

static int deny(const struct api *api, const struct invocation *invocation, struct error *err) {
    json_auto_t *body = json_object();
    return take_step(api, invocation, "deny", body, err);
}

const struct command access_deny_command = {
    .name = "access deny",
    .arguments = "REQUEST-PREFIX",
    .summary = "Turn down another person's request.",
    .details = "Takes the same rights as \"orch access approve\".\n",
    .flags = comment_flags,
    .min_args = 1,
    .max_args = 1,
    .call = deny,
};

static int take_back(const struct api *api, const struct invocation *invocation,
                     struct error *err) {
    json_auto_t *body = json_object();
    return take_step(api, invocation, "revoke", body, err);
}

const struct command access_revoke_command = {
    .name = "access revoke",
    .arguments = "REQUEST-PREFIX",
    .summary = "End a grant and its sessions, or withdraw a pending request.",
    .details = "For the person who asked, and for whoever may approve it.\n",
    .flags = comment_flags,
    .min_args = 1,
    .max_args = 1,
    .call = take_back,
};

static int list(const struct api *api, const struct invocation *invocation, struct error *err) {
    bool is_json = flag_bool(invocation, "json", false);
    const struct column columns[] = {
        {"ID", "ID", CELL_ID},
        {"State", "State", CELL_PLAIN},
        {"Asked", "CreateTime", CELL_TIME},
        {"Who", "PersonName", CELL_PLAIN},
        {"Namespace", "Namespace", CELL_PLAIN},
        {"Job", "JobID", CELL_PLAIN},
        {"For", "For", CELL_PLAIN},
        {"Until", "ExpirationTime", CELL_TIME},
        {"Reason", flag_bool(invocation, "verbose", false) ? "Reason" : "ShortReason", CELL_PLAIN},
        {0},
    };
    int64_t limit = is_json ? 0 : DEFAULT_LIMIT;
    if (flag_int(invocation, "limit", 0, INT32_MAX, &limit, err) < 0)
        return -1;
    /* An approver should not have to guess in which namespace somebody waits. */
    struct api wide = *api;
    wide.namespace = *api->namespace ? api->namespace : "*";
    CLEANUP(list_printer_deinit) struct list_printer printer = {invocation, .columns = columns};
    AUTO_FREE char *token = xstrdup("");
    int64_t left = limit ? limit : INT64_MAX;
    do { /* a page may be empty and yet not be the last */
        AUTO_FREE char *per_page = xasprintf("%jd", (intmax_t)MIN(left, LIST_PAGE_SIZE));
        json_auto_t *page =
            api_get_page(&wide, &token, err,
                         "/v1/access/requests?reverse=true&state=%s&per_page=%s&next_token=%s",
                         flag_string(invocation, "state", ""), per_page, token);
        if (!page)
            return -1;
        for (size_t i = 0; i < json_array_size(page); i++, left--) {
            if (!is_json)
                describe(json_array_get(page, i));
            list_printer_add(&printer, json_array_get(page, i));
        }
    } while (*token && left > 0);
    list_printer_finish(&printer, "No access requests that this token may see");
    if (*token && !is_json)
        print_line("(There may be older ones: -limit 0 lists all.)");
    return 0;
}

const struct command access_list_command = {
    .name = "access list",
    .summary = "List access requests, the newest first.",
    .details = "A person sees their own, and those for jobs in which they have access-approve or\n"
               "session-read. Unless a namespace is given, it lists every namespace.\n",
    .flags =
        (const struct flag[]){
            {"state", FLAG_STRING, "STATE",
             "Only those that are pending, approved, denied, revoked or expired."},
            {"limit", FLAG_STRING, "N",
             "Only the newest N, or 0 for all (default 50; all with -json)."},
            JSON_FLAG,
            VERBOSE_FLAG,
            {0},
        },
    .lists = true,
    .call = list,
};

static int status(const struct api *api, const struct invocation *invocation, struct error *err) {
    static const struct column fields[] = {
        {"ID", "ID", CELL_PLAIN},
        {"State", "State", CELL_PLAIN},
        {"Who", "PersonName", CELL_PLAIN},
        {"Person", "Person", CELL_PLAIN},
        {"Region", "Region", CELL_PLAIN},
        {"Namespace", "Namespace", CELL_PLAIN},
        {"Job", "JobID", CELL_PLAIN},
        {"For", "For", CELL_PLAIN},
        {"Reason", "Reason", CELL_PLAIN},
        {"Asked", "CreateTime", CELL_TIME},
        {"Decided", "DecisionTime", CELL_TIME},
        {"Decided By", "DecidedBy", CELL_PLAIN},
        {"Comment", "Comment", CELL_PLAIN},
        {"Until", "ExpirationTime", CELL_TIME},
        {"Revoked By", "RevokedBy", CELL_PLAIN},
        {"Revoke Comment", "RevokeComment", CELL_PLAIN},
        {0},
    };
    const char *id = id_argument(invocation, err);
    bool waits = flag_bool(invocation, "wait", false);
    json_auto_t *request = id ? api_get(api, err, "/v1/access/request/%s", id) : NULL;
    if (!request || (waits && await_answer(api, &request, err) < 0))
        return -1;
    if (!flag_bool(invocation, "json", false))
        describe(request);
    show_object(invocation, fields, json_incref(request));
    return waits && !has_state(request, "approved") ? EXIT_NOT_APPROVED : 0;
}

const struct command access_status_command = {
    .name = "access status",
    .arguments = "REQUEST-PREFIX",
    .summary = "Show an access request.",
    .flags = (const struct flag[]){WAIT_FLAG, JSON_FLAG, {0}},
    .min_args = 1,
    .max_args = 1,
    .call = status,
};
