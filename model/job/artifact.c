#include "model/job/artifact.h"

#include <strings.h>

#include "base/text.h"
#include "model/check.h"
#include "model/job/task_path.h"

#define MAX_ARTIFACTS 100
#define MAX_VALUE_BYTES (16 * KIB)
#define MAX_KIND_BYTES 16
#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

static const char *const artifact_modes[] = {"any", "file", "dir", NULL};

static const struct field artifact_fields[] = {
    FIELD(artifact, source, "GetterSource", FIELD_STRING),
    FIELD(artifact, destination, "RelativeDest", FIELD_STRING),
    FIELD(artifact, mode, "GetterMode", FIELD_ENUM, .names = artifact_modes),
    FIELD(artifact, options, "GetterOptions", FIELD_STRING_MAP),
    FIELD(artifact, headers, "GetterHeaders", FIELD_STRING_MAP),
    FIELD(artifact, is_insecure, "GetterInsecure", FIELD_BOOL),
    FIELD(artifact, chowns, "Chown", FIELD_BOOL),
};
const struct record_type artifact_type = RECORD_TYPE(artifact, artifact_fields);

const struct job_field artifact_schema[] = {
    ROW_VALUE("source", "GetterSource", HCL_STRING),
    ROW_VALUE("destination", "RelativeDest", HCL_STRING),
    ROW_VALUE("mode", "GetterMode", HCL_STRING),
    ROW_VALUE("options", "GetterOptions", HCL_STRING_MAP),
    ROW_VALUE("headers", "GetterHeaders", HCL_STRING_MAP),
    ROW_VALUE("insecure", "GetterInsecure", HCL_BOOL),
    ROW_VALUE("chown", "Chown", HCL_BOOL),
    {0},
};

static void refuse_source(const char *source, struct error *err) {
    static const char *const shorthands[] = {"github.com/", "gitlab.com/", "bitbucket.org/",
                                             "git@"};
    size_t len = strspn(source, LETTERS_AND_DIGITS "+");
    const char *rest = source + len;
    /* A colon alone may follow a user's name. */
    if (text_after(rest, "::") || text_after(rest, ":/") || text_after(source, "file:"))
        len += strspn(rest, ":");
    else
        len = 0;
    for (size_t i = 0; i < ARRAY_SIZE(shorthands); i++)
        if (text_after(source, shorthands[i]))
            len = strlen(shorthands[i]);
    if (len && len <= MAX_KIND_BYTES)
        error_set(err, ERR_INVALID,
                  "a \"%.*s\" source is not supported: only http:// and https:// are", (int)len,
                  source);
    else
        error_set(err, ERR_INVALID,
                  "a source that does not start with http:// or https:// is not supported");
}

const char *artifact_url(const char *source, struct error *err) {
    const char *url = text_after(source, "http::") ?: text_after(source, "https::") ?: source;
    if (strncasecmp(url, "http://", 7) != 0 && strncasecmp(url, "https://", 8) != 0) {
        refuse_source(url, err);
        return NULL;
    }
    const char *host = strstr(url, "//") + 2, *subfolder = strstr(host, "//");
    if (subfolder && subfolder < host + strcspn(host, "?#")) {
        error_set(err, ERR_INVALID, "a \"//\" in a source, to pick a subfolder, is not supported");
        return NULL;
    }
    return url;
}

int checksum_parse(const char *text, struct checksum *checksum, struct error *err) {
    static const struct {
        const char *name;
        size_t digits;
    } algorithms[] = {{"md5", 32}, {"sha1", 40}, {"sha256", 64}, {"sha512", 128}};
    text += strspn(text, " \t\r\n");
    if (text_after(text, "file:"))
        return error_set(err, ERR_INVALID, "a \"file:\" checksum is not supported");
    const char *colon = strchr(text, ':'), *digits = colon ? colon + 1 : text;
    size_t len = strspn(digits, "0123456789abcdefABCDEF");
    bool is_whole = !digits[len + strspn(digits + len, " \t\r\n")];
    for (size_t i = 0; is_whole && i < ARRAY_SIZE(algorithms); i++) {
        if (len != algorithms[i].digits || (colon && text_after(text, algorithms[i].name) != colon))
            continue;
        *checksum = (struct checksum){.algorithm = algorithms[i].name};
        memcpy(checksum->digits, digits, len);
        return 0;
    }
    return error_set(err, ERR_INVALID,
                     "checksum must be md5:, sha1:, sha256: or sha512: and all its hex digits");
}

/* The node judges one that has references or escapes. */
static int check_checksum(const struct artifact *artifact, struct error *err) {
    const char *option = string_map_get(&artifact->options, "checksum");
    const char *pair =
        strstr(artifact->source, "?checksum=") ?: strstr(artifact->source, "&checksum=");
    const char *in_query = pair ? pair + strlen("?checksum=") : "";
    AUTO_FREE char *text = option ? xstrdup(option) : xstrndup(in_query, strcspn(in_query, "&#"));
    struct checksum unused;
    return (option || *text) && !strpbrk(text, "$%") ? checksum_parse(text, &unused, err) : 0;
}

static int check_artifact(const struct task *task, const struct artifact *artifact,
                          struct error *err) {
    const char *source = artifact->source, *reference = strstr(source, "${");
    if (!*source)
        return error_set(err, ERR_INVALID, "source must be given");
    bool is_kind_unknown = reference && reference == source + strspn(source, LETTERS_AND_DIGITS);
    if ((!is_kind_unknown && !artifact_url(source, err)) ||
        check_text("source", source, MAX_VALUE_BYTES, err) < 0 ||
        task_path_check("destination", task->name, artifact->destination, err) < 0 ||
        check_map("options", &artifact->options, err) < 0 ||
        check_map("headers", &artifact->headers, err) < 0)
        return -1;
    for (size_t i = 0; i < artifact->headers.count; i++) {
        const struct string_pair *header = &artifact->headers.pairs[i];
        if (header->key[strspn(header->key, LETTERS_AND_DIGITS "!#$%&'*+-.^_`|~")] ||
            strpbrk(header->value, "\r\n"))
            return error_set(err, ERR_INVALID, "a header has a bad name, or a line break");
    }
    return check_checksum(artifact, err);
}

int artifacts_validate(const struct task *task, struct error *err) {
    if (check_range("the number of artifacts", (int64_t)task->artifacts.count, 0, MAX_ARTIFACTS,
                    err) < 0)
        return -1;
    for (size_t i = 0; i < task->artifacts.count; i++)
        if (check_artifact(task, task->artifacts.items[i], err) < 0)
            return error_wrap(err, "artifact %zu", i + 1);
    return 0;
}
