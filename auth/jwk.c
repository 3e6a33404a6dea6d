#include "auth/jwk.h"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/pem.h>

#include "base/base64.h"
#include "base/text.h"

#define MIN_RSA_BYTES 256
#define MAX_RSA_BYTES 1024
#define MAX_EXPONENT_BYTES 8

static const struct curve {
    const char *algorithm, *name, *openssl_name;
    size_t bytes;
} curves[] = {
    {"ES256", "P-256", "prime256v1", 32},
    {"ES384", "P-384", "secp384r1", 48},
    {"ES512", "P-521", "secp521r1", 66},
};

static const char *const rsa_algorithms[] = {"RS256", "RS384", "RS512", "PS256", "PS384", "PS512"};

static void swap_alphabet(char *text, const char *from, const char *to) {
    for (char *at = text; (at = strpbrk(at, from)); at++)
        *at = to[*at == from[1]];
}

char *base64url_encode(struct span data) {
    AUTO_BUF struct buf padded = {0};
    base64_encode(&padded, data);
    char *text = xstrndup(buf_text(&padded), strcspn(buf_text(&padded), "="));
    swap_alphabet(text, "+/", "-_");
    return text;
}

bool base64url_decode(struct buf *out, struct span text) {
    AUTO_FREE char *padded =
        xasprintf("%.*s%.*s", (int)text.len, (const char *)text.data, (int)(-text.len % 4), "===");
    if (strcspn(padded, "+/=") != text.len)
        return false;
    swap_alphabet(padded, "-_", "+/");
    return base64_decode(out, span_of_text(padded));
}

/* With a `width` of 0, the number takes as many bytes as it needs. */
static bool add_number(json_t *jwk, const char *member, const EVP_PKEY *key, const char *parameter,
                       size_t width) {
    BIGNUM *number = NULL;
    uint8_t bytes[MAX_RSA_BYTES];
    if (!EVP_PKEY_get_bn_param(key, parameter, &number))
        return false;
    size_t len = width ?: (size_t)BN_num_bytes(number);
    bool fits = len <= sizeof(bytes) && BN_bn2binpad(number, bytes, (int)len) >= 0;
    BN_free(number);
    AUTO_FREE char *text = fits ? base64url_encode(span_of(bytes, len)) : NULL;
    if (fits)
        json_set_text(jwk, member, text);
    return fits;
}

static bool describe(json_t *jwk, const EVP_PKEY *key) {
    char group[32];
    if (EVP_PKEY_is_a(key, "RSA")) {
        json_set_text(jwk, "kty", "RSA");
        return add_number(jwk, "n", key, OSSL_PKEY_PARAM_RSA_N, 0) &&
               add_number(jwk, "e", key, OSSL_PKEY_PARAM_RSA_E, 0) &&
               jwk_signature_bytes(jwk, rsa_algorithms[0]);
    }
    if (!EVP_PKEY_is_a(key, "EC") || !EVP_PKEY_get_group_name(key, group, sizeof(group), NULL))
        return false;
    for (const struct curve *curve = curves; curve < curves + ARRAY_SIZE(curves); curve++) {
        if (!text_equal(group, curve->openssl_name))
            continue;
        json_set_text(jwk, "kty", "EC");
        json_set_text(jwk, "crv", curve->name);
        return add_number(jwk, "x", key, OSSL_PKEY_PARAM_EC_PUB_X, curve->bytes) &&
               add_number(jwk, "y", key, OSSL_PKEY_PARAM_EC_PUB_Y, curve->bytes);
    }
    return false;
}

static EVP_PKEY *read_key(const char *pem) {
    BIO *input = BIO_new_mem_buf(pem, -1);
    /* The empty password keeps OpenSSL from asking the terminal for one. */
    X509 *certificate = PEM_read_bio_X509(input, NULL, NULL, "");
    (void)BIO_reset(input);
    EVP_PKEY *key =
        certificate ? X509_get_pubkey(certificate) : PEM_read_bio_PUBKEY(input, NULL, NULL, "");
    X509_free(certificate);
    BIO_free(input);
    return key;
}

json_t *jwk_from_pem(const char *pem, struct error *err) {
    EVP_PKEY *key = read_key(pem);
    json_auto_t *jwk = json_object();
    bool is_usable = key && describe(jwk, key);
    EVP_PKEY_free(key);
    ERR_clear_error();
    if (is_usable)
        return TAKE(jwk);
    error_set(err, ERR_INVALID,
              "not the PEM of a public key or certificate with RSA of 2048 to 8192 bits, P-256, "
              "P-384 or P-521");
    return NULL;
}

/* Without leading zeros; 0 if it is no number. */
static size_t number_bytes(const json_t *key, const char *member) {
    AUTO_BUF struct buf bytes = {0};
    if (!base64url_decode(&bytes, span_of_text(json_text_at(key, member))))
        return 0;
    struct span number = buf_span(&bytes);
    while (number.len && !*number.data)
        span_take(&number, 1);
    return number.len;
}

static bool is_absent_or(const json_t *key, const char *member, const char *wanted) {
    return !json_object_get(key, member) || text_equal(json_text_at(key, member), wanted);
}

static bool is_for_verifying(const json_t *key) {
    const json_t *operations = json_object_get(key, "key_ops");
    bool is_listed = !operations;
    for (size_t i = 0; i < json_array_size(operations); i++)
        is_listed |= text_equal(json_string_value(json_array_get(operations, i)) ?: "", "verify");
    return is_listed && is_absent_or(key, "use", "sig");
}

size_t jwk_signature_bytes(const json_t *key, const char *algorithm) {
    const char *type = json_text_at(key, "kty");
    if (!is_for_verifying(key) || !is_absent_or(key, "alg", algorithm))
        return 0;
    for (const struct curve *curve = curves; curve < curves + ARRAY_SIZE(curves); curve++)
        if (text_equal(algorithm, curve->algorithm) && text_equal(type, "EC") &&
            text_equal(json_text_at(key, "crv"), curve->name))
            return 2 * curve->bytes;
    for (size_t i = 0; i < ARRAY_SIZE(rsa_algorithms); i++) {
        if (!text_equal(algorithm, rsa_algorithms[i]) || !text_equal(type, "RSA"))
            continue;
        size_t modulus = number_bytes(key, "n"), exponent = number_bytes(key, "e");
        if (modulus >= MIN_RSA_BYTES && modulus <= MAX_RSA_BYTES && exponent &&
            exponent <= MAX_EXPONENT_BYTES)
            return modulus;
    }
    return 0;
}

bool jwk_knows_algorithm(const char *algorithm) {
    bool is_known = false;
    for (size_t i = 0; i < ARRAY_SIZE(curves); i++)
        is_known |= text_equal(algorithm, curves[i].algorithm);
    for (size_t i = 0; i < ARRAY_SIZE(rsa_algorithms); i++)
        is_known |= text_equal(algorithm, rsa_algorithms[i]);
    return is_known;
}
