#include "gateway/audit/archive/s3.h"

#include <openssl/evp.h>

#include "base/file.h"
#include "base/sha256.h"
#include "base/text.h"
#include "http/url.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
/* libcurl's releases disagree on how to sign a path with other characters. */
#define PLAIN LETTERS "0123456789._-"
#define DEFAULT_REGION "us-east-1"
#define TIMEOUT_MS 8000
#define SLOWEST_BYTES_PER_MS 64
#define MAX_LISTING_BYTES (4 * MIB)
#define MAX_ERROR_BYTES (64 * KIB)
#define MAX_ERROR_CODE_BYTES 64
#define MAX_CA_BYTES (4 * MIB)
#define PRECONDITION_FAILED 412

static struct { char *access_key, *secret_key, *token; } credentials;

static const char *host_of(const char *url) {
    return text_after(url, "https://") ?: text_after(url, "http://");
}

int bucket_check_url(const char *url, struct error *err) {
    const char *host = host_of(url), *path = host ? host + strspn(host, PLAIN ":[]") : NULL;
    if (!*url || (path != host && *path == '/' && path[1] && !path[strspn(path, PLAIN "/")] &&
                  !strstr(path, "//") && !strstr(path, "/.")))
        return 0;
    return error_set(err, ERR_INVALID,
                     "expected a URL like https://s3.example/bucket/prefix, with only letters, "
                     "digits and ._- in the names of its path");
}

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static char *take_variable(const char *name) {
    char *value = getenv(name), *copy = value && *value ? xstrdup(value) : NULL;
    if (copy)
        explicit_bzero(value, strlen(value));
    unsetenv(name);
    return copy;
}

void bucket_take_credentials(void) {
    credentials.access_key = take_variable("AWS_ACCESS_KEY_ID");
    credentials.secret_key = take_variable("AWS_SECRET_ACCESS_KEY");
    credentials.token = take_variable("AWS_SESSION_TOKEN");
}

int bucket_init(struct bucket *bucket, const char *url, struct error *err) {
    const char *token = credentials.token, *ca_file = variable("AWS_CA_BUNDLE");
    const char *region = variable("AWS_REGION") ?: variable("AWS_DEFAULT_REGION") ?: DEFAULT_REGION;
    AUTO_BUF struct buf ca = {0};
    if (!credentials.access_key || !credentials.secret_key)
        return error_set(err, ERR_INVALID, "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
    if (region[strspn(region, PLAIN)])
        return error_set(err, ERR_INVALID, "AWS_REGION is not the name of a region");
    if (ca_file && file_read(ca_file, MAX_CA_BYTES, &ca, err) < 0)
        return error_wrap(err, "AWS_CA_BUNDLE");
    const char *end = strchrnul(strchrnul(host_of(url), '/') + 1, '/');
    const char *prefix = *end ? end + 1 : end;
    *bucket = (struct bucket){
        .url = xstrndup(url, (size_t)(end - url)),
        .prefix = xasprintf("%s%s", prefix, *prefix && !text_ends_with(prefix, "/") ? "/" : ""),
        .signing = xasprintf("aws:amz:%s:s3", region),
        .access_key = credentials.access_key,
        .secret_key = credentials.secret_key,
        .token_header = token ? xasprintf("x-amz-security-token: %s", token) : NULL,
        .ca_pem = xstrdup(buf_text(&ca))};
    return 0;
}

void bucket_deinit(struct bucket *bucket) {
    free(bucket->url);
    free(bucket->prefix);
    free(bucket->signing);
    free(bucket->token_header);
    free(bucket->ca_pem);
}

/* The text of the next such element, to free, or NULL. Moves `*xml` past it. */
static char *take_element(const char **xml, const char *opening) {
    const char *start = strstr(*xml, opening);
    if (!start)
        return NULL;
    start += strlen(opening);
    *xml = strchrnul(start, '<');
    return xstrndup(start, (size_t)(*xml - start));
}

/* Only the code is told: the rest of such a reply may quote the request's credentials. */
static int explain(int status, const char *xml, struct error *err) {
    AUTO_FREE char *code = take_element(&xml, "<Code>");
    bool is_word = code && strlen(code) <= MAX_ERROR_CODE_BYTES && !code[strspn(code, LETTERS)];
    /* Trying again would not help, and would hold up all other objects. */
    bool is_of_object =
        is_word && (text_equal(code, "NoSuchKey") || text_equal(code, "InvalidObjectState"));
    return error_set(err, is_of_object ? ERR_INVALID : ERR_UNAVAILABLE, "it answers %d %s", status,
                     is_word ? code : "");
}

/* Buckets with Object Lock demand it. */
static char *md5_header(struct span content) {
    unsigned char sum[EVP_MAX_MD_SIZE], text[2 * EVP_MAX_MD_SIZE];
    unsigned len = 0;
    if (!EVP_Digest(content.data, content.len, sum, &len, EVP_md5(), NULL))
        return NULL;
    EVP_EncodeBlock(text, sum, (int)len);
    return xasprintf("Content-MD5: %s", text);
}

/* A PUT if there is content. Returns the status. */
static int send_signed(struct s3 *s3, const char *url, struct span content, size_t limit,
                       struct buf *reply, struct error *err) {
    const struct bucket *bucket = s3->bucket;
    CLEANUP(strings_clear) struct strings headers = {0};
    /* libcurl 7.88 does not add this by itself. */
    strings_adopt(&headers, xasprintf("x-amz-content-sha256: %s", sha256_of(content).text));
    if (bucket->token_header)
        strings_add(&headers, bucket->token_header);
    if (content.len) {
        AUTO_FREE char *md5 = md5_header(content);
        if (md5)
            strings_add(&headers, md5);
        strings_add(&headers, "Content-Type: application/octet-stream");
        strings_add(&headers, "If-None-Match: *");
    }
    size_t object_bytes = strchr(url, '?') ? 0 : content.len + limit;
    const struct fetch_request request = {.url = url,
                                          .method = content.len ? "PUT" : NULL,
                                          .headers = (const char *const *)headers.items,
                                          .body = content,
                                          .ca_pem = bucket->ca_pem,
                                          .timeout_ms =
                                              TIMEOUT_MS + object_bytes / SLOWEST_BYTES_PER_MS,
                                          .max_reply_bytes = MAX(limit, MAX_ERROR_BYTES)};
    const struct fetch_signature signature = {bucket->signing, bucket->access_key,
                                              bucket->secret_key};
    return fetcher_run(&s3->fetcher, &request, &signature, reply, err);
}

static char *url_of(const struct s3 *s3, const char *key) {
    return xasprintf("%s/%s%s", s3->bucket->url, s3->bucket->prefix, key);
}

int s3_get(struct s3 *s3, const char *key, size_t limit, struct buf *out, struct error *err) {
    AUTO_FREE char *url = url_of(s3, key);
    AUTO_BUF struct buf reply = {0};
    int status = send_signed(s3, url, span_of_text(""), limit, &reply, err);
    if (status < 0 ? err->code == ERR_PROTOCOL : status == 200 && reply.len > limit)
        return error_set(err, ERR_INVALID, "an object is too long");
    if (status != 200)
        return status < 0 ? -1 : explain(status, buf_text(&reply), err);
    buf_append(out, buf_span(&reply));
    return 0;
}

int s3_put_once(struct s3 *s3, const char *key, struct span content, struct error *err) {
    AUTO_FREE char *url = url_of(s3, key);
    AUTO_BUF struct buf reply = {0}, stored = {0};
    int status = send_signed(s3, url, content, 0, &reply, err);
    if (status < 0) {
        err->code = ERR_UNAVAILABLE; /* also if the reply was too long */
        return -1;
    }
    if (status != PRECONDITION_FAILED)
        return status == 200 ? 0 : explain(status, buf_text(&reply), err);
    if (s3_get(s3, key, content.len, &stored, err) < 0 && err->code != ERR_INVALID)
        return -1;
    if (stored.len != content.len || memcmp(buf_span(&stored).data, content.data, content.len) != 0)
        return error_set(err, ERR_CONFLICT, "it already has %s, with other content", key);
    return 0;
}

int s3_list(struct s3 *s3, const char *folder, const char *after, size_t limit, s3_key_fn *on_key,
            void *ctx, struct error *err) {
    AUTO_FREE char *prefix = xasprintf("%s%s", s3->bucket->prefix, folder);
    AUTO_FREE char *escaped_prefix = url_escape(prefix), *last = xasprintf("%s%s", prefix, after);
    for (size_t count = 0;;) {
        AUTO_FREE char *escaped_last = url_escape(last);
        /* libcurl 7.88 signs a query as it is, so it must be sorted and escaped already. */
        AUTO_FREE char *url = xasprintf("%s?encoding-type=url&list-type=2&prefix=%s&start-after=%s",
                                        s3->bucket->url, escaped_prefix, escaped_last);
        AUTO_BUF struct buf reply = {0};
        int status = send_signed(s3, url, span_of_text(""), MAX_LISTING_BYTES, &reply, err);
        const char *xml = buf_text(&reply);
        if (status != 200)
            return status < 0 ? -1 : explain(status, xml, err);
        if (!strstr(xml, "</ListBucketResult>"))
            return error_set(err, ERR_UNAVAILABLE, "its answer is no list of objects");
        bool has_more = strstr(xml, "<IsTruncated>true<");
        size_t count_before = count;
        for (char *listed; (listed = take_element(&xml, "<Key>"));) {
            AUTO_FREE char *key = url_unescape(span_of_text(listed), true);
            free(listed);
            if (!key || !text_after(key, prefix) || strcmp(key, last) <= 0)
                continue;
            if (++count > limit)
                return error_set(err, ERR_TOO_LARGE, "%s has over %zu objects", folder, limit);
            on_key(ctx, key + strlen(prefix));
            text_replace(&last, key);
        }
        if (!has_more)
            return 0;
        if (count == count_before)
            return error_set(err, ERR_UNAVAILABLE, "its list of objects does not advance");
    }
}
