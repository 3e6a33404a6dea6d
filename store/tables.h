/* What a server stores, and under which keys. A job ID in a key may hold anything but control
 * characters, whatever job_admit allows, so JOB_ID_END follows it in the middle of a key. */
#pragma once

#include "auth/binding_rule.h"
#include "auth/policy.h"
#include "auth/token.h"
#include "model/access_request.h"
#include "model/alloc.h"
#include "model/deployment.h"
#include "model/evaluation.h"
#include "model/exec/session.h"
#include "model/job/periodic.h"
#include "model/namespace.h"
#include "model/node.h"
#include "model/node_pool.h"
#include "model/volume/host_volume.h"
#include "store/view.h"

#define JOB_ID_END "\t"

/* A named value that is no record of its own, such as "acl-bootstrap". */
struct marker {
    struct stamp stamp;
    char *name, *value;
};

/* Every registration of a job overwrites its namespace's marker, and deleting the namespace deletes
 * the marker. So the deletion conflicts with a registration that it has not seen. */
#define REGISTRATIONS_MARKER "registrations/%s"

/* Written with every role, so that two servers cannot each give a role the same name. */
#define ACL_ROLES_MARKER "acl-roles"
/* Written with every auth method and binding rule, so that there is one default method at most, and
 * no rule outlives its method. */
#define AUTH_METHODS_MARKER "auth-methods"
/* Holds the accessor ID of the latest bootstrap token. */
#define BOOTSTRAP_MARKER "acl-bootstrap"
/* Holds the secret with which all servers encrypt the tokens of lists' pages. */
#define PAGE_SECRET_MARKER "page-secret"
/* Present while the store holds only a part of a snapshot. */
#define RESTORE_MARKER "restore"

/* Prefixes for VIEW_EACH: this region's global tokens, and its copies of another's. */
#define GLOBAL_TOKENS "token-by-scope/global/"
#define COPIED_TOKENS "token-by-scope/copy/"

/* A prefix for VIEW_EACH: all sessions, the oldest first. */
#define SESSIONS_BY_START "session-by-start/"

/* The same for all access requests. */
#define ACCESS_REQUESTS_BY_TIME "access-request-by-time/"

/* Which server holds a node's link. */
struct node_link {
    struct stamp stamp;
    char *node_id, *server_id;
};

/* A running server of this region. */
struct member {
    struct stamp stamp;
    char *id, *name, *datacenter, *rpc_address, *http_address, *version;
    int64_t protocol; /* SERVER_PROTOCOL of its release */
};

/* Raised whenever servers learn to store something that older ones would not understand. */
#define SERVER_PROTOCOL 7
/* The first that knows ACL roles, auth methods and binding rules. */
#define ROLES_SERVER_PROTOCOL 5
#define SSH_SERVER_PROTOCOL 6
/* The first that knows deployments, drains, periodic jobs and what TASK_SETUP_PROTOCOL names. */
#define ROLLOUTS_SERVER_PROTOCOL 7

/* Held by one server at a time. */
struct lock {
    struct stamp stamp;
    char *name, *server_id;
    char *address; /* that server's, for RPC */
};

/* A login to Nomad that passed through a gateway, kept until its token expires. */
struct login {
    struct stamp stamp;
    char *secret_hash, *region, *method;
    char *person, *person_name; /* empty if the token's name holds no claim */
    int64_t expiration_time_ns;
};

/* A prefix for VIEW_EACH: all logins, the first to expire first. */
#define LOGINS_BY_EXPIRY "login-by-expiry/"

DECLARE_RECORD(marker)
DECLARE_RECORD(login)
DECLARE_RECORD(lock)
DECLARE_RECORD(member)
DECLARE_RECORD(node_link)

extern const struct table namespace_table; /* namespace/<name> */
extern const struct table node_pool_table; /* node-pool/<name> */
extern const struct table job_table;       /* job/<namespace>/<id>: the latest version */
/* job-version/<namespace>/<id>END<version>: written with the job, kept while allocations use it */
extern const struct table job_version_table;
/* alloc/<id>, alloc-by-job/<namespace>/<job>END<id>, alloc-by-node/<node>/<id> */
extern const struct table alloc_table;
/* evaluation/<id>, evaluation-by-job/<namespace>/<job>END<id> */
extern const struct table evaluation_table;
/* deployment/<id>, deployment-by-job/<namespace>/<job>END<id> */
extern const struct table deployment_table;
/* launch-history/<namespace>/<job>: of a periodic job */
extern const struct table launch_history_table;
/* host-volume/<id>, host-volume-by-node/<node>/<name> */
extern const struct table host_volume_table;
/* csi-volume/<namespace>/<id> */
extern const struct table csi_volume_table;
/* csi-claim/<namespace>/<volume>/<node>/<alloc>, csi-claim-by-node/<node>/<alloc>/<volume> */
extern const struct table csi_claim_table;
/* acl-role/<id>, acl-role-by-name/<name> */
extern const struct table acl_role_table;
/* auth-method/<name> */
extern const struct table auth_method_table;
/* binding-rule/<id>, binding-rule-by-method/<method>/<id> */
extern const struct table binding_rule_table;
/* csi-snapshot-intent/<id> */
extern const struct table csi_snapshot_intent_table;
/* Also node-by-csi-plugin/<plugin>/<id> */
extern const struct table node_table;      /* node/<id> */
extern const struct table node_link_table; /* node-link/<node>; leased */
extern const struct table policy_table;    /* policy/<name> */
extern const struct table token_table;     /* token/<accessor>, and by secret and scope */
extern const struct table marker_table;    /* marker/<name> */
/* session/<id>, and while it is live: session-by-node/<node>/<id>; the node is "nomad" in Nomad */
extern const struct table session_table;
/* access-request/<id>, access-request-by-person/<region>/<person>END<id>, and by time */
extern const struct table access_request_table;
extern const struct table login_table;  /* login/<hash>, and by person and expiry */
extern const struct table member_table; /* member/<server>; leased */
/* past-member/<server>: a copy that outlasts the lease. See members_list_others. */
extern const struct table past_member_table;
extern const struct table lock_table; /* lock/<name>; leased */

/* Ends with NULL. */
extern const struct table *const all_tables[];

/* NULL if there is none. */
const struct namespace *view_namespace(struct view *view, const char *name);
const struct job *view_job(struct view *view, const char *namespace, const char *id);
const struct job *view_job_version(struct view *view, const char *namespace, const char *id,
                                   int64_t version);
/* Of the job's present version. */
const struct deployment *view_deployment_of(struct view *view, const struct job *job);
/* The version of its job that an allocation runs. */
const struct job *view_job_of(struct view *view, const struct alloc *alloc);
const struct alloc *view_alloc(struct view *view, const char *id);
const struct evaluation *view_evaluation(struct view *view, const char *id);
const struct node *view_node(struct view *view, const char *id);
const struct node_link *view_node_link(struct view *view, const char *node_id);
const struct member *view_member(struct view *view, const char *id);
const struct session_info *view_session(struct view *view, const char *id);
const struct access_request *view_access_request(struct view *view, const char *id);
const struct host_volume *view_host_volume(struct view *view, const char *id);
const struct host_volume *view_host_volume_on(struct view *view, const char *node_id,
                                              const char *name);
const struct csi_volume *view_csi_volume(struct view *view, const char *namespace, const char *id);
const struct policy *view_policy(struct view *view, const char *name);
const struct acl_role *view_acl_role(struct view *view, const char *id);
const struct acl_role *view_acl_role_by_name(struct view *view, const char *name);
const struct auth_method *view_auth_method(struct view *view, const char *name);
const struct binding_rule *view_binding_rule(struct view *view, const char *id);
const struct token *view_token(struct view *view, const char *accessor_id);
const struct token *view_token_by_secret(struct view *view, const char *secret);
const struct marker *view_marker(struct view *view, const char *name);

/* Adds the names of a token's policies and of its roles' policies, each once. */
void token_policy_names(struct view *view, const struct token *token, struct strings *out);

/* Prefixes for VIEW_EACH, to free. */
char *binding_rules_of_method(const char *method);
char *access_requests_of_person(const char *region, const char *person);
char *logins_of_person(const char *region, const char *person);
char *allocs_of_job(const char *namespace, const char *job_id);
char *allocs_of_namespace(const char *namespace);
char *allocs_of_node(const char *node_id);
char *host_volumes_of_node(const char *node_id);
char *csi_claims_of_volume(const char *namespace, const char *id);
/* The claims of one allocation on the node, or of all if `alloc_id` is NULL. */
char *csi_claims_on_node(const char *node_id, const char *alloc_id);
char *evaluations_of_job(const char *namespace, const char *job_id);
char *deployments_of_job(const char *namespace, const char *job_id);
char *versions_of_job(const char *namespace, const char *job_id);
