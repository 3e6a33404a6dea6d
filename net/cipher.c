#include "net/cipher.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#define RECORD_OVERHEAD 32

static int bio_read(BIO *bio, char *to, size_t capacity, size_t *len) {
    struct cipher *cipher = BIO_get_data(bio);
    struct span part = span_take(&cipher->incoming, capacity);
    BIO_clear_retry_flags(bio);
    if (part.len)
        memcpy(to, part.data, part.len);
    else
        BIO_set_retry_read(bio);
    *len = part.len;
    return part.len > 0;
}

static int bio_write(BIO *bio, const char *from, size_t len, size_t *written) {
    struct cipher *cipher = BIO_get_data(bio);
    buf_append(cipher->wire, span_of(from, len));
    *written = len;
    return 1;
}

static long bio_control(BIO *bio, int command, long number, void *pointer) {
    return command == BIO_CTRL_FLUSH;
}

static const BIO_METHOD *bio_method(void) {
    static BIO_METHOD *method;
    if (!method) {
        method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "orch");
        BIO_meth_set_read_ex(method, bio_read);
        BIO_meth_set_write_ex(method, bio_write);
        BIO_meth_set_ctrl(method, bio_control);
    }
    return method;
}

void cipher_init(struct cipher *cipher, SSL_CTX *context, const char *server_name, const char *alpn,
                 struct buf *wire) {
    *cipher = (struct cipher){.ssl = tls_connection_new(context), .wire = wire};
    BIO *bio = BIO_new(bio_method());
    if (!cipher->ssl || !bio)
        abort();
    BIO_set_data(bio, cipher);
    SSL_set_bio(cipher->ssl, bio, bio);
    if (!server_name) {
        SSL_set_accept_state(cipher->ssl);
        return;
    }
    if (!X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(cipher->ssl), server_name)) {
        if (!SSL_set1_host(cipher->ssl, server_name))
            abort(); /* never go on without the check */
        SSL_set_tlsext_host_name(cipher->ssl, server_name);
    }
    if (alpn) {
        AUTO_FREE char *list = xasprintf("%c%s", (int)strlen(alpn), alpn);
        SSL_set_alpn_protos(cipher->ssl, (const uint8_t *)list, (unsigned)strlen(list));
    }
    tls_offer_session(cipher->ssl);
    SSL_connect(cipher->ssl);
    ERR_clear_error();
}

void cipher_deinit(struct cipher *cipher) {
    SSL_free(TAKE(cipher->ssl));
    buf_clear(&cipher->plain);
}

static void seal(struct cipher *cipher, struct span data) {
    size_t written;
    /* Encrypting can only fail after a fatal alert, which the reading side reports. */
    if (data.len && !SSL_write_ex(cipher->ssl, data.data, data.len, &written))
        ERR_clear_error();
}

void cipher_flush(struct cipher *cipher) {
    if (!cipher->established)
        return;
    seal(cipher, buf_span(&cipher->plain));
    buf_clear(&cipher->plain);
}

void cipher_encrypt(struct cipher *cipher, struct span data) {
    size_t total = cipher->plain.len + data.len;
    if (cipher->established && total >= TLS_RECORD_BYTES) {
        buf_reserve(cipher->wire, total + (total / TLS_RECORD_BYTES + 1) * RECORD_OVERHEAD);
        if (cipher->plain.len) {
            buf_append(&cipher->plain, span_take(&data, TLS_RECORD_BYTES - cipher->plain.len));
            cipher_flush(cipher);
        }
        /* A short tail waits for what follows; a long one is not worth copying. */
        size_t tail = data.len % TLS_RECORD_BYTES;
        seal(cipher, span_take(&data, tail < KIB ? data.len - tail : data.len));
    }
    buf_append(&cipher->plain, data);
}

void cipher_finish(struct cipher *cipher) {
    cipher_flush(cipher);
    if (cipher->established && SSL_shutdown(cipher->ssl) < 0)
        ERR_clear_error();
}

int cipher_decrypt(struct cipher *cipher, struct span records, uint8_t *out, size_t *out_len,
                   struct error *err) {
    size_t capacity = records.len + TLS_RECORD_BYTES, len;
    int result = 1;
    cipher->incoming = records;
    *out_len = 0;
    while (cipher->incoming.len &&
           (result = SSL_read_ex(cipher->ssl, out + *out_len, capacity - *out_len, &len)))
        *out_len += len;
    int reason = result ? SSL_ERROR_NONE : SSL_get_error(cipher->ssl, result);
    if (reason == SSL_ERROR_ZERO_RETURN)
        cipher->peer_finished = true;
    else if (reason != SSL_ERROR_NONE && reason != SSL_ERROR_WANT_READ)
        return tls_error(cipher->ssl, err);
    if (!cipher->established && SSL_is_init_finished(cipher->ssl)) {
        cipher->established = true;
        cipher_flush(cipher);
    }
    return 0;
}
