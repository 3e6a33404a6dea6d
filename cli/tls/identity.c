#include "cli/tls/identity.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <unistd.h>

#include "base/file.h"
#include "cli/core/output.h"
#include "net/tls.h"

#define SERIAL_BITS 127
#define CLOCK_SKEW_SECONDS 300

static bool set_serial(X509 *certificate) {
    BIGNUM *serial = BN_new();
    bool done = serial && BN_rand(serial, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
                BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(certificate));
    BN_free(serial);
    return done;
}

static bool add_extension(X509 *certificate, X509 *issuer, int kind, const char *value) {
    X509V3_CTX context = {0};
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    X509_EXTENSION *extension = X509V3_EXT_nconf_nid(NULL, &context, kind, value);
    bool done = extension && X509_add_ext(certificate, extension, -1);
    X509_EXTENSION_free(extension);
    return done;
}

static bool add_purpose(X509 *certificate, const struct identity_request *request) {
    if (!request->issuer)
        return add_extension(certificate, NULL, NID_basic_constraints, "critical,CA:TRUE") &&
               add_extension(certificate, NULL, NID_key_usage,
                             "critical,digitalSignature,keyCertSign,cRLSign");
    return add_extension(certificate, NULL, NID_basic_constraints, "critical,CA:FALSE") &&
           add_extension(certificate, NULL, NID_key_usage, "critical,digitalSignature") &&
           add_extension(certificate, NULL, NID_ext_key_usage,
                         request->serves ? "serverAuth,clientAuth" : "clientAuth") &&
           add_extension(certificate, request->issuer->certificate, NID_authority_key_identifier,
                         "keyid,issuer") &&
           X509_add1_ext_i2d(certificate, NID_subject_alt_name, request->names, 0, 0) > 0;
}

int identity_make(struct identity *identity, const struct identity_request *request,
                  struct error *err) {
    const struct identity *issuer = request->issuer ? request->issuer : identity;
    X509 *certificate = identity->certificate = X509_new();
    identity->key = EVP_EC_gen("P-256");
    bool done = certificate && identity->key && X509_set_version(certificate, X509_VERSION_3) &&
                set_serial(certificate) && X509_set_pubkey(certificate, identity->key) &&
                X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), NID_commonName,
                                           MBSTRING_UTF8, (const uint8_t *)request->common_name, -1,
                                           -1, 0) &&
                X509_set_issuer_name(certificate, X509_get_subject_name(issuer->certificate)) &&
                X509_time_adj_ex(X509_getm_notBefore(certificate), 0, -CLOCK_SKEW_SECONDS, NULL) &&
                X509_time_adj_ex(X509_getm_notAfter(certificate), (int)request->days, 0, NULL) &&
                add_extension(certificate, NULL, NID_subject_key_identifier, "hash") &&
                add_purpose(certificate, request) &&
                X509_sign(certificate, issuer->key, EVP_sha256()) > 0;
    if (done)
        return 0;
    tls_error(NULL, err);
    return error_wrap(err, "make a certificate for \"%s\"", request->common_name);
}

int identity_load_ca(struct identity *ca, const char *certificate_path, const char *key_path,
                     struct error *err) {
    /* A context reads both files, and checks that they belong together and are valid. */
    struct tls_files files = {"", (char *)certificate_path, (char *)key_path};
    SSL_CTX *context = tls_context_new(&files, TLS_ACCEPT, err);
    if (!context)
        return -1;
    X509_up_ref(ca->certificate = SSL_CTX_get0_certificate(context));
    EVP_PKEY_up_ref(ca->key = SSL_CTX_get0_privatekey(context));
    SSL_CTX_free(context);
    if (!X509_check_ca(ca->certificate))
        return error_set(err, ERR_INVALID, "%s is not a CA's certificate", certificate_path);
    return 0;
}

/* Writes `key`, or `certificate` if `key` is NULL. */
static int create_file(const char *path, const X509 *certificate, const EVP_PKEY *key,
                       struct error *err) {
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, key ? 0600 : 0644);
    if (fd < 0 && errno == EEXIST)
        return error_set(err, ERR_CONFLICT, "%s already exists; move it away to make a new one",
                         path);
    if (fd < 0)
        return error_errno(err, "create %s", path);
    BIO *out = BIO_new_fd(fd, BIO_NOCLOSE);
    bool written = key ? PEM_write_bio_PrivateKey(out, key, NULL, NULL, 0, NULL, NULL)
                       : PEM_write_bio_X509(out, certificate);
    BIO_free(out);
    if (written && fsync(fd) == 0)
        return 0;
    error_errno(err, "write %s", path);
    unlink(path);
    return -1;
}

int identity_save(const struct identity *identity, const char *stem, struct error *err) {
    AUTO_FREE char *certificate_path = xasprintf("%s.pem", stem);
    AUTO_FREE char *key_path = xasprintf("%s-key.pem", stem);
    if (create_file(certificate_path, identity->certificate, NULL, err) < 0)
        return -1;
    if (create_file(key_path, NULL, identity->key, err) < 0) {
        unlink(certificate_path);
        return -1;
    }
    print_line("Certificate saved to %s", certificate_path);
    print_line("Private key saved to %s", key_path);
    return 0;
}

void identity_deinit(struct identity *identity) {
    X509_free(TAKE(identity->certificate));
    EVP_PKEY_free(TAKE(identity->key));
}
