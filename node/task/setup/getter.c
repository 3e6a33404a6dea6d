#include "node/task/setup/getter.h"

#include <archive.h>
#include <archive_entry.h>
#include <locale.h>
#include <openssl/evp.h>
#include <strings.h>
#include <unistd.h>

#include "base/file.h"
#include "base/library.h"
#include "base/text.h"
#include "http/fetch.h"
#include "http/url.h"

#define MAX_AUTHORITIES_BYTES (4 * MIB)

/* Apart from those of copy/library.h, which the shim links statically. */
#define ARCHIVE_FUNCTIONS(X)                                                                       \
    X(entry_filetype)                                                                              \
    X(entry_hardlink)                                                                              \
    X(entry_mtime)                                                                                 \
    X(entry_pathname)                                                                              \
    X(entry_perm)                                                                                  \
    X(entry_size)                                                                                  \
    X(entry_symlink)                                                                               \
    X(error_string)                                                                                \
    X(filter_count)                                                                                \
    X(read_data)                                                                                   \
    X(read_free)                                                                                   \
    X(read_new)                                                                                    \
    X(read_next_header)                                                                            \
    X(read_open_fd)                                                                                \
    X(read_support_filter_bzip2)                                                                   \
    X(read_support_filter_gzip)                                                                    \
    X(read_support_filter_xz)                                                                      \
    X(read_support_filter_zstd)                                                                    \
    X(read_support_format_raw)                                                                     \
    X(read_support_format_tar)                                                                     \
    X(read_support_format_zip_seekable)

static struct {
#define MEMBER(name) __typeof__(archive_##name) *(name);
    ARCHIVE_FUNCTIONS(MEMBER)
#undef MEMBER
} libarchive;

/* Planning. */

/* go-getter's names, each before those that it ends with. */
static const struct {
    const char *ending;
    enum packing packing;
} packings[] = {
    {".tar", PACKING_TAR},       {".tar.bz2", PACKING_TAR},    {".tar.gz", PACKING_TAR},
    {".tar.xz", PACKING_TAR},    {".tar.zst", PACKING_TAR},    {".tbz2", PACKING_TAR},
    {".tgz", PACKING_TAR},       {".txz", PACKING_TAR},        {".tzst", PACKING_TAR},
    {".zip", PACKING_ZIP},       {".bz2", PACKING_COMPRESSED}, {".gz", PACKING_COMPRESSED},
    {".xz", PACKING_COMPRESSED}, {".zst", PACKING_COMPRESSED},
};

/* As in Nomad, any `archive` that names no format leaves the file as it is. */
static void choose_packing(struct getter_plan *plan, const char *archive, bool keeps_ending) {
    for (size_t i = 0; i < ARRAY_SIZE(packings) && !plan->packing; i++) {
        const char *ending = packings[i].ending;
        bool has_ending = text_ends_with(plan->name, ending);
        if (*archive ? !text_equal(archive, ending + 1) : !has_ending)
            continue;
        plan->packing = packings[i].packing;
        if (has_ending && !keeps_ending)
            plan->name[strlen(plan->name) - strlen(ending)] = '\0';
    }
}

static bool is_for_getter(const char *key) {
    return text_equal(key, "archive") || text_equal(key, "checksum") || text_equal(key, "filename");
}

/* The parameters that stay keep their order and spelling, which a signature may cover. */
static char *build_url(const char *base, const char *query, const struct string_map *options) {
    CLEANUP(strings_clear) struct strings pairs = {0};
    AUTO_FREE char *copy = xstrdup(query);
    for (char *rest = copy, *pair; (pair = strsep(&rest, "&"));) {
        AUTO_FREE char *key = url_unescape(span_of(pair, strcspn(pair, "=")), true);
        if (*pair && key && !is_for_getter(key) && !string_map_get(options, key))
            strings_add(&pairs, pair);
    }
    for (size_t i = 0; i < options->count; i++) {
        AUTO_FREE char *key = url_escape(options->pairs[i].key);
        AUTO_FREE char *value = url_escape(options->pairs[i].value);
        if (!is_for_getter(key))
            strings_adopt(&pairs, xasprintf("%s=%s", key, value));
    }
    AUTO_FREE char *joined = strings_join(&pairs, "&");
    AUTO_FREE char *whole = xasprintf("%s%s%s", base, *joined ? "?" : "", joined);
    AUTO_BUF struct buf url = {0};
    for (const char *c = whole; *c; c++)
        buf_append(&url, *c == ' ' ? span_of_text("%20") : span_of(c, 1));
    return xstrdup(buf_text(&url));
}

static int plan_source(const struct artifact *artifact, struct getter_plan *plan,
                       struct error *err) {
    const char *url = artifact_url(artifact->source, err);
    if (!url)
        return -1;
    AUTO_FREE char *base = xstrndup(url, strcspn(url, "#"));
    char *query = base;
    strsep(&query, "?");
    CLEANUP(string_map_clear) struct string_map options = {0};
    if (url_parse_query(query ?: "", &options, err) < 0)
        return -1;
    string_map_merge(&options, &artifact->options);
    plan->url = build_url(base, query ?: "", &artifact->options);

    AUTO_FREE char *path =
        url_unescape(span_of_text(strchr(strstr(base, "//") + 2, '/') ?: "/"), false);
    if (!path)
        return error_set(err, ERR_INVALID, "the source has a bad %% escape");
    plan->name = xstrdup(strrchr(path, '/') + 1);
    choose_packing(plan, string_map_get(&options, "archive") ?: "",
                   artifact->mode == ARTIFACT_FILE);
    const char *name = string_map_get(&options, "filename");
    if (name && *name)
        text_replace(&plan->name, name);
    const char *checksum = string_map_get(&options, "checksum");
    return checksum ? checksum_parse(checksum, &plan->checksum, err) : 0;
}

int getter_plan(const struct artifact *artifact, struct getter_plan *plan, struct error *err) {
    if (plan_source(artifact, plan, err) < 0)
        return -1;
    if (artifact->mode == ARTIFACT_DIR && plan->packing < PACKING_TAR)
        return error_set(err, ERR_INVALID, "mode \"dir\" needs a source that is an archive");
    if (plan->packing < PACKING_TAR && !*plan->name &&
        (artifact->mode != ARTIFACT_FILE || !*artifact->destination))
        return error_set(err, ERR_INVALID,
                         "the source names no file: set mode = \"file\" and a destination");
    for (size_t i = 0; i < artifact->headers.count; i++) {
        const struct string_pair *header = &artifact->headers.pairs[i];
        if (strpbrk(header->value, "\r\n"))
            return error_set(err, ERR_INVALID, "a header has a line break");
        strings_adopt(&plan->headers, xasprintf("%s: %s", header->key, header->value));
    }
    plan->is_insecure = artifact->is_insecure;
    const char *authorities = getenv("SSL_CERT_FILE");
    if (authorities && *authorities &&
        file_read(authorities, MAX_AUTHORITIES_BYTES, &plan->authorities, err) < 0)
        return error_wrap(err, "SSL_CERT_FILE");
    return 0;
}

void getter_plan_clear(struct getter_plan *plan) {
    free(plan->url);
    free(plan->name);
    strings_clear(&plan->headers);
    buf_clear(&plan->authorities);
}

/* Running. */

static uint8_t block[ENTRY_MAX_DATA_BYTES];

static int verify(const struct checksum *wanted, int file, struct error *err) {
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    bool is_hashed = EVP_DigestInit(hash, EVP_get_digestbyname(wanted->algorithm));
    ssize_t len = 0;
    for (off_t at = 0; is_hashed && (len = pread(file, block, sizeof(block), at)) > 0; at += len)
        is_hashed = EVP_DigestUpdate(hash, block, (size_t)len);
    uint8_t sum[EVP_MAX_MD_SIZE];
    unsigned sum_len = 0;
    is_hashed = is_hashed && !len && EVP_DigestFinal(hash, sum, &sum_len);
    EVP_MD_CTX_free(hash);
    if (!is_hashed)
        return error_set(err, ERR_FAILED, "cannot compute the %s checksum", wanted->algorithm);
    AUTO_BUF struct buf digits = {0};
    for (unsigned i = 0; i < sum_len; i++)
        buf_printf(&digits, "%02x", sum[i]);
    if (strcasecmp(buf_text(&digits), wanted->digits) != 0)
        return error_set(err, ERR_FAILED, "the %s checksum does not match: expected %s, got %s",
                         wanted->algorithm, wanted->digits, buf_text(&digits));
    return 0;
}

/* A failure shows when the stream is flushed. */
static void send_entry(FILE *entries, struct entry_head head, const char *name, struct span data) {
    head.name_len = (uint32_t)strlen(name);
    head.data_len = (uint32_t)data.len;
    fwrite(&head, sizeof(head), 1, entries);
    fputs(name, entries);
    fwrite(data.data, 1, data.len, entries);
}

static void send_data(FILE *entries, ssize_t len) {
    send_entry(entries, (struct entry_head){.kind = ENTRY_DATA}, "", span_of(block, (size_t)len));
}

static void send_sole_file(const struct getter_plan *plan, FILE *entries) {
    send_entry(entries, (struct entry_head){ENTRY_FILE, .mode = 0644}, plan->name,
               span_of_text(""));
}

static int send_download(const struct getter_plan *plan, int file, FILE *entries,
                         struct error *err) {
    send_sole_file(plan, entries);
    ssize_t len;
    while ((len = read(file, block, sizeof(block))) > 0)
        send_data(entries, len);
    return len < 0 ? error_errno(err, "read the download") : 0;
}

static int explain(struct archive *archive, struct error *err) {
    return error_set(err, ERR_FAILED, "unpack: %s",
                     libarchive.error_string(archive) ?: "the archive is damaged");
}

/* Devices, pipes and sockets are left out. Returns whether data may follow. */
static bool send_member(struct archive_entry *member, const char *name, FILE *entries) {
    const char *target = libarchive.entry_hardlink(member);
    mode_t type = libarchive.entry_filetype(member);
    struct entry_head head = {.mode = libarchive.entry_perm(member),
                              .size = libarchive.entry_size(member),
                              .modified = libarchive.entry_mtime(member)};
    if (target) {
        head.kind = ENTRY_HARD_LINK;
    } else if (type == AE_IFLNK) {
        head.kind = ENTRY_SYMLINK;
        target = libarchive.entry_symlink(member);
    } else if (type == AE_IFDIR || type == AE_IFREG) {
        head.kind = type == AE_IFDIR ? ENTRY_FOLDER : ENTRY_FILE;
    } else {
        return false;
    }
    send_entry(entries, head, name, span_of_text(target ?: ""));
    return head.kind == ENTRY_FILE;
}

static int send_members(const struct getter_plan *plan, struct archive *archive, FILE *entries,
                        struct error *err) {
    struct archive_entry *member;
    for (int result; (result = libarchive.read_next_header(archive, &member)) != ARCHIVE_EOF;) {
        const char *name = result == ARCHIVE_OK || result == ARCHIVE_WARN
                               ? libarchive.entry_pathname(member)
                               : NULL;
        if (!name)
            return explain(archive, err);
        if (plan->packing == PACKING_COMPRESSED && libarchive.filter_count(archive) < 2)
            return error_set(err, ERR_FAILED, "unpack: the file is not compressed");
        if (plan->packing == PACKING_COMPRESSED)
            send_sole_file(plan, entries);
        else if (!send_member(member, name, entries))
            continue;
        ssize_t len;
        while ((len = libarchive.read_data(archive, block, sizeof(block))) > 0)
            send_data(entries, len);
        if (len < 0)
            return explain(archive, err);
    }
    return 0;
}

static int unpack(const struct getter_plan *plan, int file, FILE *entries, struct error *err) {
#define ROW(name) {"archive_" #name, (void **)&libarchive.name},
    static const struct library_function functions[] = {ARCHIVE_FUNCTIONS(ROW)};
    if (library_load(LIBRARY_FILE(archive, 13), functions, ARRAY_SIZE(functions),
                     "unpacking needs libarchive", err) < 0)
        return -1;
    setlocale(LC_CTYPE, "C.UTF-8"); /* libarchive converts names to the locale's encoding */
    struct archive *archive = libarchive.read_new();
    if (plan->packing == PACKING_ZIP) {
        libarchive.read_support_format_zip_seekable(archive);
    } else {
        (plan->packing == PACKING_TAR ? libarchive.read_support_format_tar
                                      : libarchive.read_support_format_raw)(archive);
        libarchive.read_support_filter_bzip2(archive);
        libarchive.read_support_filter_gzip(archive);
        libarchive.read_support_filter_xz(archive);
        libarchive.read_support_filter_zstd(archive);
    }
    int result = libarchive.read_open_fd(archive, file, sizeof(block)) == ARCHIVE_OK
                     ? send_members(plan, archive, entries, err)
                     : explain(archive, err);
    libarchive.read_free(archive);
    return result;
}

int getter_run(const struct getter_plan *plan, int scratch, FILE *entries, struct error *err) {
    AUTO_FREE char *authorities =
        xstrndup((const char *)buf_span(&plan->authorities).data, plan->authorities.len);
    const struct fetch_request request = {
        .url = plan->url,
        .headers = (const char *const *)plan->headers.items,
        .ca_pem = authorities,
        .timeout_ms = (uint64_t)ARTIFACT_MAX_MINUTES * 60 * 1000,
        .max_reply_bytes = (size_t)MIN((uint64_t)ARTIFACT_MAX_BYTES, SIZE_MAX),
    };
    if (fetch_download(&request, plan->is_insecure, scratch, err) < 0 ||
        (plan->checksum.algorithm && verify(&plan->checksum, scratch, err) < 0))
        return -1;
    lseek(scratch, 0, SEEK_SET);
    return (plan->packing ? unpack : send_download)(plan, scratch, entries, err);
}

void getter_send_failure(FILE *entries, const struct error *err) {
    send_entry(entries, (struct entry_head){.kind = ENTRY_FAILURE}, "", span_of_text(err->message));
}
