#include "gateway/dispatch/page_token.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

#include "base/id.h"
#include "base/text.h"
#include "store/tables.h"

/* After its prefix, a token is an AES-GCM nonce, tag and ciphertext, in hexadecimal. */
#define NONCE_BYTES 12
#define TAG_BYTES 16
#define HEAD_BYTES (NONCE_BYTES + TAG_BYTES)
#define PADDING_BYTES 96 /* hides the length of a name */

/* Stands in for the region's secret while a server of an earlier release leads. */
static const char *process_secret(void) {
    static char *secret;
    if (!secret)
        secret = id_new();
    return secret;
}

static const char *region_secret(struct view *view) {
    const struct marker *marker = view_marker(view, PAGE_SECRET_MARKER);
    return marker ? marker->value : process_secret();
}

/* Works in place. Returns false if the tag does not match. */
static bool run_cipher(const char *secret, bool encrypts, uint8_t *token, size_t len) {
    uint8_t key[SHA256_DIGEST_LENGTH], *tag = token + NONCE_BYTES, *text = token + HEAD_BYTES;
    SHA256((const uint8_t *)secret, strlen(secret), key);
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    int written;
    bool is_done =
        cipher && EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, key, token, encrypts) &&
        (encrypts || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, TAG_BYTES, tag)) &&
        EVP_CipherUpdate(cipher, text, &written, text, (int)(len - HEAD_BYTES)) &&
        EVP_CipherFinal_ex(cipher, text + written, &written) &&
        (!encrypts || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, TAG_BYTES, tag));
    EVP_CIPHER_CTX_free(cipher);
    return is_done;
}

char *page_token_seal(struct view *view, const char *key) {
    size_t len = HEAD_BYTES + (strlen(key) / PADDING_BYTES + 1) * PADDING_BYTES;
    AUTO_FREE uint8_t *bytes = xcalloc(len, 1);
    random_fill(bytes, NONCE_BYTES);
    memcpy(bytes + HEAD_BYTES, key, strlen(key) + 1);
    AUTO_FREE char *hex = xcalloc(2 * len + 1, 1);
    if (!run_cipher(region_secret(view), true, bytes, len) ||
        !OPENSSL_buf2hexstr_ex(hex, 2 * len + 1, NULL, bytes, len, 0))
        abort(); /* out of memory */
    return xasprintf(PAGE_TOKEN_PREFIX "%s", hex);
}

static char *open_with(const char *secret, const char *hex) {
    size_t len = strlen(hex) / 2;
    AUTO_FREE uint8_t *bytes = xcalloc(len + 1, 1);
    if (len <= HEAD_BYTES || strspn(hex, "0123456789ABCDEF") != 2 * len || hex[2 * len] ||
        !OPENSSL_hexstr2buf_ex(bytes, len, NULL, hex, 0) || !run_cipher(secret, false, bytes, len))
        return NULL;
    return xstrdup((const char *)bytes + HEAD_BYTES);
}

char *page_token_open(struct view *view, const char *token) {
    const char *hex = text_after(token, PAGE_TOKEN_PREFIX);
    if (!hex)
        return NULL;
    char *key = open_with(region_secret(view), hex);
    return key ? key : open_with(process_secret(), hex);
}
