#include "gateway/access/refusal.h"

int error_add_policy_fault(struct error *err, const struct acl *acl) {
    struct error plain = *err;
    if (*acl_fault(acl))
        error_set(err, plain.code,
                  "%s. The token has none of orch's own rights, because of a fault in a policy: %s",
                  plain.message, acl_fault(acl));
    return -1;
}

int error_lacks_but(struct error *err, const struct acl *acl, enum capability capability,
                    const char *namespace, const char *job_id, const char *way) {
    error_set(err, ERR_DENIED,
              "Permission denied: this needs %s in job \"%.64s\" of namespace \"%.64s\"%s",
              capability_rows[capability].name, job_id, namespace, *acl_fault(acl) ? "" : way);
    return error_add_policy_fault(err, acl);
}

int error_lacks(struct error *err, const struct acl *acl, enum capability capability,
                const char *namespace, const char *job_id) {
    return error_lacks_but(err, acl, capability, namespace, job_id, WAY_BY_POLICY);
}

int check_right(const struct acl *acl, enum capability capability, const char *namespace,
                const char *job_id, struct error *err) {
    return acl_allows_in_job(acl, capability, namespace, job_id)
               ? 0
               : error_lacks(err, acl, capability, namespace, job_id);
}
