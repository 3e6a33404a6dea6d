/* The three requests that orch makes of an S3 server. They block, and replies are untrusted. */
#pragma once

#include "base/vec.h"
#include "http/fetch.h"

/* Does not change once it is read, so threads may share it. */
struct bucket {
    char *url;    /* with no path but the bucket's name */
    char *prefix; /* of all keys: empty, or ends with a slash */
    char *signing, *token_header, *ca_pem;
    const char *access_key, *secret_key;
};

/* The error does not quote the URL. */
MUST_USE int bucket_check_url(const char *url, struct error *err);
/* Moves the credentials out of the environment, which children inherit and /proc shows. Call it
 * once, before there are threads. */
void bucket_take_credentials(void);
/* Uses those, and the other AWS_ variables. Deinit also after a failure. */
MUST_USE int bucket_init(struct bucket *bucket, const char *url, struct error *err);
void bucket_deinit(struct bucket *bucket);

/* For one thread at a time. Set `bucket` and `fetcher.is_cancelled`, and zero the rest. */
struct s3 {
    const struct bucket *bucket;
    struct fetcher fetcher;
};

/* Keys are below the prefix, and need no escaping. A failure of the server, or of the way to it, is
 * ERR_UNAVAILABLE. */

/* Never replaces an object. ERR_CONFLICT if there is one with other content. */
MUST_USE int s3_put_once(struct s3 *s3, const char *key, struct span content, struct error *err);
/* ERR_INVALID if the object is missing, in cold storage, or longer than `limit`. */
MUST_USE int s3_get(struct s3 *s3, const char *key, size_t limit, struct buf *out,
                    struct error *err);
/* Gives, in order, what follows `folder` in the keys that come after `folder` and `after`.
 * ERR_TOO_LARGE past `limit` keys. */
typedef void s3_key_fn(void *ctx, const char *name);
MUST_USE int s3_list(struct s3 *s3, const char *folder, const char *after, size_t limit,
                     s3_key_fn *on_key, void *ctx, struct error *err);
