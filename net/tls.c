#include "net/tls.h"

#include <dirent.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>

#include "base/text.h"

#define MAX_QUOTED_NAMES_BYTES 160
#define TICKET_LIFETIME_S (7L * 24 * 3600) /* the most that TLS 1.3 allows */
#define TICKET_KEYS_BYTES 80
#define MAX_CA_FOLDER_DEPTH 8

/* What a context was made from. It lives as long as that context, which its owner keeps for good:
 * changing one in place would reach into handshakes that are under way. */
struct origin {
    struct tls_files files;
    enum tls_use use;
    SSL_CTX *latest;    /* from the last reload, or NULL */
    SSL_CTX *candidate; /* during a reload */
};

static struct vec origins;
static struct {
    tls_check_fn *check;
    const void *ctx;
} further;

static void add_name(struct strings *names, const ASN1_STRING *name) {
    const char *text = (const char *)ASN1_STRING_get0_data(name);
    size_t len = (size_t)ASN1_STRING_length(name);
    if (strnlen(text, len) == len)
        strings_adopt(names, xstrndup(text, len));
}

void tls_names(const X509 *certificate, struct strings *names) {
    if (!certificate)
        return;
    GENERAL_NAMES *others = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    for (int i = 0; i < sk_GENERAL_NAME_num(others); i++) {
        const GENERAL_NAME *name = sk_GENERAL_NAME_value(others, i);
        if (name->type == GEN_DNS)
            add_name(names, name->d.dNSName);
    }
    GENERAL_NAMES_free(others);
    const X509_NAME *subject = X509_get_subject_name(certificate);
    int at = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
    if (at >= 0)
        add_name(names, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, at)));
}

static char *format_time(const ASN1_TIME *time) {
    struct tm parts;
    char text[32] = "?";
    if (ASN1_TIME_to_tm(time, &parts))
        strftime(text, sizeof(text), "%FT%TZ", &parts);
    return xstrdup(text);
}

char *tls_describe(const X509 *certificate) {
    CLEANUP(strings_clear) struct strings names = {0}, distinct = {0};
    tls_names(certificate, &names);
    for (size_t i = 0; i < MIN(names.count, MAX_QUOTED_NAMES_BYTES); i++)
        if (!strings_contain(&distinct, names.items[i]))
            strings_add(&distinct, names.items[i]);
    AUTO_FREE char *list = strings_join(&distinct, ", ");
    for (char *at = list; *at; at++) /* a stranger may have chosen the names */
        if (*at < ' ' || *at > '~')
            *at = '?';
    AUTO_FREE char *from = format_time(X509_get0_notBefore(certificate));
    AUTO_FREE char *until = format_time(X509_get0_notAfter(certificate));
    return xasprintf("it names %.*s, from %s to %s", MAX_QUOTED_NAMES_BYTES,
                     *list ? list : "nobody", from, until);
}

/* OpenSSL forgets a certificate that it refuses, so the reason is put in its queue of errors. */
static int explain_refusal(int is_accepted, X509_STORE_CTX *check) {
    const X509 *certificate = X509_STORE_CTX_get_current_cert(check);
    if (is_accepted || !certificate)
        return is_accepted;
    int code = X509_STORE_CTX_get_error(check);
    const char *wanted = code == X509_V_ERR_HOSTNAME_MISMATCH
                             ? X509_VERIFY_PARAM_get0_host(X509_STORE_CTX_get0_param(check), 0)
                             : NULL;
    AUTO_FREE char *description = tls_describe(certificate);
    ERR_raise_data(ERR_LIB_USER, SSL_R_CERTIFICATE_VERIFY_FAILED, "%s%s%s%s (%s)",
                   X509_STORE_CTX_get_error_depth(check) ? "its CA's: " : "",
                   X509_verify_cert_error_string(code), wanted ? " with " : "",
                   wanted ? wanted : "", description);
    return 0;
}

/* An alert is all that a peer says of why it refuses this end's certificate. */
static const char *meaning_of_alert(int reason) {
    switch (reason) {
    case SSL_R_SSLV3_ALERT_CERTIFICATE_EXPIRED:
        return "it or its CA has expired";
    case SSL_R_SSLV3_ALERT_BAD_CERTIFICATE:
        return "it has the wrong name, or is not valid at this time";
    case SSL_R_SSLV3_ALERT_UNSUPPORTED_CERTIFICATE:
        return "it is not made for this use";
    case SSL_R_TLSV1_ALERT_UNKNOWN_CA:
        return "it is of an unknown CA";
    default:
        return NULL;
    }
}

int tls_error(const SSL *ssl, struct error *err) {
    const char *detail = "";
    unsigned long code = ERR_peek_error_data(&detail, NULL);
    int number = ERR_GET_REASON(code);
    const char *reason = ERR_SYSTEM_ERROR(code) ? strerror(number) : ERR_reason_error_string(code);
    const X509 *own = ssl ? SSL_get_certificate(ssl) : NULL;
    if (ssl && number == SSL_R_CERTIFICATE_VERIFY_FAILED) {
        error_set(err, ERR_PROTOCOL, "TLS: the peer's certificate is not accepted: %s",
                  *detail ? detail : X509_verify_cert_error_string(SSL_get_verify_result(ssl)));
    } else if (own && meaning_of_alert(number)) {
        AUTO_FREE char *description = tls_describe(own);
        error_set(err, ERR_PROTOCOL, "TLS alert: the peer refuses this end's certificate: %s (%s)",
                  meaning_of_alert(number), description);
    } else if (ssl && number == SSL_R_WRONG_VERSION_NUMBER) {
        error_set(err, ERR_PROTOCOL, "TLS: the peer does not speak TLS");
    } else {
        error_set(err, ERR_PROTOCOL, "TLS: %s", reason ? reason : "failed");
    }
    ERR_clear_error();
    return -1;
}

static int check_dates(const X509 *certificate, const char *what, const char *path,
                       struct error *err) {
    const char *fault = X509_cmp_current_time(X509_get0_notAfter(certificate)) <= 0 ? "has expired"
                        : X509_cmp_current_time(X509_get0_notBefore(certificate)) > 0
                            ? "is not yet valid"
                            : NULL;
    if (!fault)
        return 0;
    AUTO_FREE char *description = tls_describe(certificate);
    return error_set(err, ERR_INVALID, "the %s %s %s (%s)", what, path, fault, description);
}

/* One valid authority is enough: a bundle may still hold those that it replaces. */
static int check_authorities(SSL_CTX *context, const char *path, struct error *err) {
    STACK_OF(X509_OBJECT) *all = X509_STORE_get0_objects(SSL_CTX_get_cert_store(context));
    error_set(err, ERR_INVALID, "%s holds no certificate", path);
    for (int i = 0; i < sk_X509_OBJECT_num(all); i++) {
        const X509 *authority = X509_OBJECT_get0_X509(sk_X509_OBJECT_value(all, i));
        if (authority && check_dates(authority, "CA certificate", path, err) == 0)
            return 0;
    }
    return -1;
}

static int file_error(const char *what, const char *path, struct error *err) {
    tls_error(NULL, err);
    return error_wrap(err, "load the %s %s", what, path);
}

static bool accepts(enum tls_use use) {
    return use == TLS_ACCEPT || use == TLS_ACCEPT_MUTUAL;
}

/* False if it is no folder. Files that hold no certificate are passed over, and so are links to
 * folders. */
static bool load_ca_folder(SSL_CTX *context, const char *path, int depth) {
    DIR *folder = opendir(path);
    if (!folder)
        return false;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        AUTO_FREE char *inner = xasprintf("%s/%s", path, entry->d_name);
        struct stat status;
        if (text_equal(entry->d_name, ".") || text_equal(entry->d_name, ".."))
            continue;
        if (lstat(inner, &status) == 0 && S_ISDIR(status.st_mode) && depth < MAX_CA_FOLDER_DEPTH)
            load_ca_folder(context, inner, depth + 1);
        else if (stat(inner, &status) == 0 && S_ISREG(status.st_mode) &&
                 !SSL_CTX_load_verify_file(context, inner))
            ERR_clear_error();
    }
    closedir(folder);
    return true;
}

static int load_files(SSL_CTX *context, const struct tls_files *files, enum tls_use use,
                      struct error *err) {
    if (accepts(use) || *files->cert_file || *files->key_file) {
        if (!*files->cert_file || !*files->key_file)
            return error_set(err, ERR_INVALID, "TLS needs both a certificate and its key");
        if (!SSL_CTX_use_certificate_chain_file(context, files->cert_file))
            return file_error("certificate", files->cert_file, err);
        if (!SSL_CTX_use_PrivateKey_file(context, files->key_file, SSL_FILETYPE_PEM) ||
            !SSL_CTX_check_private_key(context))
            return file_error("key", files->key_file, err);
        if (check_dates(SSL_CTX_get0_certificate(context), "certificate", files->cert_file, err) <
            0)
            return -1;
    }
    if (use == TLS_ACCEPT || use == TLS_DIAL_INSECURE)
        return 0;
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, explain_refusal);
    if (*files->ca_file) {
        /* As in Go, each certificate in the file is trusted, even if it is not a root. */
        X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
        return load_ca_folder(context, files->ca_file, 0) ||
                       SSL_CTX_load_verify_file(context, files->ca_file)
                   ? check_authorities(context, files->ca_file, err)
                   : file_error("CA certificate", files->ca_file, err);
    }
    if (accepts(use))
        return error_set(err, ERR_INVALID, "mutual TLS needs a CA certificate");
    return SSL_CTX_set_default_verify_paths(context) ? 0 : tls_error(NULL, err);
}

/* Resuming verifies no certificate, so a session carries the time at which the first of its peer's
 * chain expires. A resumed session has inherited that time. */
static int note_expiry(SSL *ssl, void *unused) {
    if (SSL_session_reused(ssl))
        return 1;
    STACK_OF(X509) *chain = SSL_get0_verified_chain(ssl);
    int64_t expiry = time(NULL) + TICKET_LIFETIME_S;
    for (int i = 0; i < sk_X509_num(chain); i++) {
        struct tm end;
        if (!ASN1_TIME_to_tm(X509_get0_notAfter(sk_X509_value(chain, i)), &end))
            return 0;
        expiry = MIN(expiry, timegm(&end));
    }
    return SSL_SESSION_set1_ticket_appdata(SSL_get_session(ssl), &expiry, sizeof(expiry));
}

static bool may_resume(SSL_SESSION *session) {
    int64_t expiry = 0;
    void *noted;
    size_t len;
    if (SSL_SESSION_get0_ticket_appdata(session, &noted, &len) && len == sizeof(expiry))
        memcpy(&expiry, noted, len);
    return time(NULL) < expiry && SSL_SESSION_get_protocol_version(session) == TLS1_3_VERSION;
}

static SSL_TICKET_RETURN judge_ticket(SSL *ssl, SSL_SESSION *session, const uint8_t *key_name,
                                      size_t key_name_len, SSL_TICKET_STATUS status, void *unused) {
    bool is_ours = status == SSL_TICKET_SUCCESS || status == SSL_TICKET_SUCCESS_RENEW;
    return is_ours && may_resume(session) ? SSL_TICKET_RETURN_USE : SSL_TICKET_RETURN_IGNORE_RENEW;
}

/* A TLS 1.2 ticket holds the connection's own secret, so a key stolen later would open it. */
static int withhold_old_tickets(SSL *ssl, int *alert, void *unused) {
    if (SSL_version(ssl) < TLS1_3_VERSION)
        SSL_set_options(ssl, SSL_OP_NO_TICKET);
    return SSL_TLSEXT_ERR_OK;
}

static bool hash_certificate(EVP_MD_CTX *hash, const X509 *certificate) {
    uint8_t digest[EVP_MAX_MD_SIZE];
    unsigned len;
    return X509_digest(certificate, EVP_sha256(), digest, &len) &&
           EVP_DigestUpdate(hash, digest, len);
}

/* The keys come from the private key, so that a restarted server has them again with nothing
 * stored, and from all that decides who is let in, so that a change there voids every ticket. */
static bool derive_ticket_keys(SSL_CTX *context, enum tls_use use,
                               uint8_t keys[TICKET_KEYS_BYTES]) {
    const char *label = use == TLS_ACCEPT_MUTUAL ? "orch mutual tickets" : "orch tickets";
    uint8_t *secret = NULL;
    int len = i2d_PrivateKey(SSL_CTX_get0_privatekey(context), &secret);
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    bool is_good = len > 0 && hash && EVP_DigestInit(hash, EVP_shake256()) &&
                   EVP_DigestUpdate(hash, label, strlen(label) + 1) &&
                   EVP_DigestUpdate(hash, secret, (size_t)len) &&
                   hash_certificate(hash, SSL_CTX_get0_certificate(context));
    STACK_OF(X509_OBJECT) *all = X509_STORE_get0_objects(SSL_CTX_get_cert_store(context));
    for (int i = 0; is_good && i < sk_X509_OBJECT_num(all); i++) {
        const X509 *authority = X509_OBJECT_get0_X509(sk_X509_OBJECT_value(all, i));
        is_good = !authority || hash_certificate(hash, authority);
    }
    is_good = is_good && EVP_DigestFinalXOF(hash, keys, TICKET_KEYS_BYTES);
    EVP_MD_CTX_free(hash);
    OPENSSL_clear_free(secret, (size_t)MAX(len, 0));
    return is_good;
}

static int issue_tickets(SSL_CTX *context, enum tls_use use, struct error *err) {
    uint8_t keys[TICKET_KEYS_BYTES];
    bool is_good = derive_ticket_keys(context, use, keys) &&
                   SSL_CTX_set_tlsext_ticket_keys(context, keys, sizeof(keys)) &&
                   SSL_CTX_set_session_id_context(context, (const uint8_t *)"orch", 4);
    OPENSSL_cleanse(keys, sizeof(keys));
    SSL_CTX_clear_options(context, SSL_OP_NO_TICKET);
    SSL_CTX_set_num_tickets(context, 1);
    SSL_CTX_set_timeout(context, TICKET_LIFETIME_S);
    SSL_CTX_set_session_ticket_cb(context, note_expiry, judge_ticket, NULL);
    SSL_CTX_set_tlsext_servername_callback(context, withhold_old_tickets);
    return is_good ? 0 : tls_error(NULL, err);
}

/* What a dialling context keeps. The session is only ever copied, because OpenSSL invalidates the
 * session of a connection that breaks. */
struct last_session {
    SSL_SESSION *session;
    char *name;
};

static void last_session_free(void *context, void *value, CRYPTO_EX_DATA *data, int index,
                              long number, void *pointer) {
    struct last_session *last = value;
    if (!last)
        return;
    SSL_SESSION_free(last->session);
    free(last->name);
    free(last);
}

static int last_session_index(void) {
    static int index = -1;
    if (index < 0)
        index = SSL_CTX_get_ex_new_index(0, NULL, NULL, NULL, last_session_free);
    return index;
}

/* The host name or IP address that the server must prove. To free. */
static char *expected_name(SSL *ssl) {
    const char *host = X509_VERIFY_PARAM_get0_host(SSL_get0_param(ssl), 0);
    char *address = host ? NULL : X509_VERIFY_PARAM_get1_ip_asc(SSL_get0_param(ssl));
    char *name = xstrdup(host ?: address ?: "");
    OPENSSL_free(address);
    return name;
}

static int keep_session(SSL *ssl, SSL_SESSION *session) {
    struct last_session *last = SSL_CTX_get_ex_data(SSL_get_SSL_CTX(ssl), last_session_index());
    if (note_expiry(ssl, NULL)) {
        SSL_SESSION_free(last->session);
        free(last->name);
        *last = (struct last_session){SSL_SESSION_dup(session), expected_name(ssl)};
    }
    return 0;
}

static void keep_sessions(SSL_CTX *context) {
    if (!SSL_CTX_set_ex_data(context, last_session_index(), NEW(struct last_session)))
        abort();
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL);
    SSL_CTX_sess_set_new_cb(context, keep_session);
}

void tls_offer_session(SSL *ssl) {
    struct last_session *last = SSL_CTX_get_ex_data(SSL_get_SSL_CTX(ssl), last_session_index());
    if (!last || !last->session || !may_resume(last->session))
        return;
    AUTO_FREE char *name = expected_name(ssl);
    SSL_SESSION *copy = text_equal(name, last->name) ? SSL_SESSION_dup(last->session) : NULL;
    SSL_set_session(ssl, copy);
    SSL_SESSION_free(copy);
}

static int no_passphrase(char *passphrase, int capacity, int is_for_writing, void *ctx) {
    return -1;
}

/* A prompt for a key's passphrase would hold up a running agent. */
static SSL_CTX *context_new(const struct tls_files *files, enum tls_use use, bool may_prompt,
                            struct error *err) {
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    if (!context) {
        tls_error(NULL, err);
        return NULL;
    }
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_ciphersuites(
        context, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256");
    SSL_CTX_set_cipher_list(context, "ECDHE+AESGCM:ECDHE+CHACHA20");
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    if (!may_prompt)
        SSL_CTX_set_default_passwd_cb(context, no_passphrase);
    if (use == TLS_DIAL)
        keep_sessions(context);
    if (load_files(context, files, use, err) < 0 ||
        (accepts(use) && issue_tickets(context, use, err) < 0) ||
        (further.check && further.check(further.ctx, files, context, err) < 0)) {
        SSL_CTX_free(context);
        return NULL;
    }
    return context;
}

static void origin_free(void *context, void *value, CRYPTO_EX_DATA *data, int index, long number,
                        void *pointer) {
    struct origin *origin = value;
    if (!origin)
        return;
    vec_remove(&origins, origin);
    SSL_CTX_free(origin->latest);
    free(origin->files.ca_file);
    free(origin->files.cert_file);
    free(origin->files.key_file);
    free(origin);
}

static int origin_index(void) {
    static int index = -1;
    if (index < 0)
        index = SSL_CTX_get_ex_new_index(0, NULL, NULL, NULL, origin_free);
    return index;
}

SSL_CTX *tls_context_new(const struct tls_files *files, enum tls_use use, struct error *err) {
    SSL_CTX *context = context_new(files, use, true, err);
    if (!context || (!*files->ca_file && !*files->cert_file))
        return context;
    struct origin *origin = NEW(struct origin);
    *origin = (struct origin){
        {xstrdup(files->ca_file), xstrdup(files->cert_file), xstrdup(files->key_file)}, .use = use};
    if (!SSL_CTX_set_ex_data(context, origin_index(), origin))
        abort();
    vec_push(&origins, origin);
    return context;
}

SSL *tls_connection_new(SSL_CTX *context) {
    const struct origin *origin = SSL_CTX_get_ex_data(context, origin_index());
    return SSL_new(origin && origin->latest ? origin->latest : context);
}

void tls_set_check(tls_check_fn *check, const void *ctx) {
    further.check = check;
    further.ctx = ctx;
}

int tls_reload(struct error *err) {
    bool is_good = true;
    VEC_EACH (struct origin, origin, &origins)
        is_good =
            is_good && (origin->candidate = context_new(&origin->files, origin->use, false, err));
    VEC_EACH (struct origin, origin, &origins) {
        SSL_CTX *candidate = TAKE(origin->candidate);
        SSL_CTX_free(is_good ? origin->latest : candidate);
        if (is_good)
            origin->latest = candidate;
    }
    return is_good ? (int)origins.count : -1;
}
