/* Records in the shapes of Nomad's API, with the members that its CLI cannot do without. A stub is
 * the short form that lists hold. Functions that take `const void *` fit `struct listing`. */
#pragma once

#include "gateway/core/endpoint.h"

/* A new object with the members of `whole` that `keys` names, up to a NULL. */
json_t *render_part(const json_t *whole, const char *const *keys);

/* In the "MountOptions" of a CSI volume, or of a job's request for such a volume. */
void redact_mount_flags(json_t *volume);

json_t *render_alloc(const struct call *call, const struct alloc *alloc);
json_t *render_alloc_stub(const struct call *call, const void *record);
json_t *render_evaluation(const struct call *call, const void *record);
/* As it is stored, but with no secret. */
json_t *encode_job(const struct job *job);
json_t *render_job(const struct call *call, const struct job *job);
json_t *render_job_stub(const struct call *call, const struct job *job);
json_t *render_job_summary(const struct call *call, const struct job *job);
json_t *render_node(const struct node *node);
json_t *render_node_stub(const struct call *call, const void *record);
/* Without the secret, of which only a hash is known. */
json_t *render_token(struct view *view, const struct token *token);

/* The `namespace_of` of listings in several tables. */
const char *alloc_namespace(const void *record);
const char *evaluation_namespace(const void *record);
