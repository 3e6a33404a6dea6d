#include "base/sha256.h"

#include <openssl/evp.h>

/* OpenSSL fails here only when memory runs out. */
struct sha256 *sha256_begin(void) {
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    if (!context || !EVP_DigestInit_ex(context, EVP_sha256(), NULL))
        abort();
    return (struct sha256 *)context;
}

void sha256_add(struct sha256 *sum, struct span data) {
    if (!EVP_DigestUpdate((EVP_MD_CTX *)sum, data.data, data.len))
        abort();
}

struct sha256_hex sha256_end(struct sha256 *sum) {
    uint8_t digest[SHA256_HEX_DIGITS / 2];
    if (!EVP_DigestFinal_ex((EVP_MD_CTX *)sum, digest, NULL))
        abort();
    EVP_MD_CTX_free((EVP_MD_CTX *)sum);
    struct sha256_hex hex = {0};
    for (size_t i = 0; i < SHA256_HEX_DIGITS; i++)
        hex.text[i] = "0123456789abcdef"[digest[i / 2] >> (i % 2 ? 0 : 4) & 0xf];
    return hex;
}

struct sha256_hex sha256_of(struct span data) {
    struct sha256 *sum = sha256_begin();
    sha256_add(sum, data);
    return sha256_end(sum);
}
