#include "gateway/requests/rights.h"

#include <strings.h>

#include "base/clock.h"
#include "base/text.h"
#include "gateway/access/refusal.h"
#include "gateway/cluster/store_partition.h"
#include "store/tables.h"

bool access_request_holds(const struct server *server, const struct access_request *request) {
    return request && access_request_is_in_force(request, clock_now_ns()) && view_is_fresh(server);
}

bool access_request_is_granted_to(const struct server *server, const struct access_request *request,
                                  const struct principal *principal) {
    return access_request_holds(server, request) && text_equal(request->person, principal->person);
}

const struct access_request *access_request_find(const struct call *call, const char *namespace,
                                                 const char *job_id) {
    const struct server *server = call->server;
    const struct access_request *longest = NULL;
    AUTO_FREE char *prefix = access_requests_of_person(call->region, call->principal->person);
    VIEW_EACH (struct access_request, each, server->view, prefix)
        if (access_request_is_granted_to(server, each, call->principal) &&
            text_equal(each->namespace, namespace) && text_equal(each->job_id, job_id) &&
            (!longest || each->expiration_time_ns > longest->expiration_time_ns))
            longest = each;
    return longest;
}

static bool is_own(const struct call *call, const struct access_request *request) {
    return text_equal(call->principal->person, request->person);
}

static bool holds(const struct call *call, enum capability capability,
                  const struct access_request *request) {
    return acl_allows_in_job(call->rights.acl, capability, request->namespace, request->job_id);
}

bool request_is_visible(const struct call *call, const struct access_request *request) {
    return text_equal(call->region, request->region) &&
           (is_own(call, request) || holds(call, CAP_ACCESS_APPROVE, request) ||
            holds(call, CAP_SESSION_READ, request));
}

static const char *claim_of(const char *person) {
    const char *colon = strchr(person, ':');
    return colon ? colon + 1 : person;
}

/* One human may sign in by several methods, or keep a management token under their own name. A
 * wrong guess costs only that somebody else has to decide. */
static bool may_be_asker(const struct principal *principal, const struct access_request *request) {
    const char *names[] = {claim_of(principal->person), principal->person_name, principal->name};
    /* With no verified address, a person's name is "TOKEN NAME (CLAIM)". */
    const char *bracket = strstr(request->person_name, " (");
    AUTO_FREE char *short_name =
        xstrndup(request->person_name,
                 bracket ? (size_t)(bracket - request->person_name) : strlen(request->person_name));
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (*names[i] && (strcasecmp(names[i], claim_of(request->person)) == 0 ||
                          strcasecmp(names[i], request->person_name) == 0 ||
                          strcasecmp(names[i], short_name) == 0))
            return true;
    return text_equal(principal->accessor_id, request->accessor_id);
}

static int check_person(const struct call *call, const char *deed, struct error *err) {
    if (*call->principal->person)
        return 0;
    return error_set(err, ERR_DENIED, "Permission denied: only a person can %s, and %s", deed,
                     call->principal->why_no_person);
}

int check_may_ask(const struct call *call, const char *job_id, struct error *err) {
    if (check_person(call, "ask for access", err) < 0)
        return -1;
    return check_right(call->rights.acl, CAP_ACCESS_REQUEST, call->namespace, job_id, err);
}

static int check_approver(const struct call *call, const struct access_request *request,
                          struct error *err) {
    if (call->principal->is_management)
        return 0;
    if (check_right(call->rights.acl, CAP_ACCESS_APPROVE, request->namespace, request->job_id,
                    err) < 0)
        return -1;
    return check_person(call, "answer an access request", err);
}

int check_may_decide(const struct call *call, const struct access_request *request,
                     struct error *err) {
    if (may_be_asker(call->principal, request))
        return error_set(err, ERR_DENIED,
                         "Permission denied: nobody can answer their own request, with any token: "
                         "that takes another person who has access-approve");
    return check_approver(call, request, err);
}

int check_may_revoke(const struct call *call, const struct access_request *request,
                     struct error *err) {
    return is_own(call, request) ? 0 : check_approver(call, request, err);
}
