#include "mux/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

int tls_error(const SSL *ssl, struct error *err) {
    unsigned long code = ERR_peek_error();
    const char *reason =
        ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
    ERR_clear_error();
    if (ssl && ERR_GET_REASON(code) == SSL_R_CERTIFICATE_VERIFY_FAILED)
        return error_set(err, ERR_PROTOCOL, "TLS: the peer's certificate is not accepted: %s",
                         X509_verify_cert_error_string(SSL_get_verify_result(ssl)));
    if (ssl && ERR_GET_REASON(code) == SSL_R_WRONG_VERSION_NUMBER)
        reason = "the peer does not speak TLS";
    return error_set(err, ERR_PROTOCOL, "TLS: %s", reason ? reason : "failed");
}

static int file_error(const char *what, const char *path, struct error *err) {
    tls_error(NULL, err);
    return error_wrap(err, "load the %s %s", what, path);
}

static int load_files(SSL_CTX *context, const struct tls_files *files, enum tls_use use,
                      struct error *err) {
    bool accepts = use == TLS_ACCEPT || use == TLS_ACCEPT_MUTUAL;
    if (accepts || *files->cert_file || *files->key_file) {
        if (!*files->cert_file || !*files->key_file)
            return error_set(err, ERR_INVALID, "TLS needs both a certificate and its key");
        if (!SSL_CTX_use_certificate_chain_file(context, files->cert_file))
            return file_error("certificate", files->cert_file, err);
        if (!SSL_CTX_use_PrivateKey_file(context, files->key_file, SSL_FILETYPE_PEM) ||
            !SSL_CTX_check_private_key(context))
            return file_error("key", files->key_file, err);
    }
    if (use == TLS_ACCEPT || use == TLS_DIAL_INSECURE)
        return 0;
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    if (*files->ca_file)
        return SSL_CTX_load_verify_file(context, files->ca_file)
                   ? 0
                   : file_error("CA certificate", files->ca_file, err);
    if (accepts)
        return error_set(err, ERR_INVALID, "mutual TLS needs a CA certificate");
    return SSL_CTX_set_default_verify_paths(context) ? 0 : tls_error(NULL, err);
}

SSL_CTX *tls_context_new(const struct tls_files *files, enum tls_use use, struct error *err) {
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    if (!context) {
        tls_error(NULL, err);
        return NULL;
    }
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_ciphersuites(
        context, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256");
    SSL_CTX_set_cipher_list(context, "ECDHE+AESGCM:ECDHE+CHACHA20");
    /* No resumption: every connection shows its certificate, and holds no memory afterwards. */
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    if (load_files(context, files, use, err) < 0) {
        SSL_CTX_free(context);
        return NULL;
    }
    return context;
}

static void add_name(struct strings *names, const ASN1_STRING *name) {
    const char *text = (const char *)ASN1_STRING_get0_data(name);
    size_t len = (size_t)ASN1_STRING_length(name);
    if (strnlen(text, len) == len)
        strings_adopt(names, xstrndup(text, len));
}

void tls_peer_names(const SSL *ssl, struct strings *names) {
    const X509 *certificate = SSL_get0_peer_certificate(ssl);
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
