#include "base/base64.h"

#include <limits.h>
#include <openssl/evp.h>

void base64_encode(struct buf *out, struct span data) {
    uint8_t *to = buf_reserve(out, (data.len + 2) / 3 * 4 + 1);
    out->len += (size_t)EVP_EncodeBlock(to, data.data, (int)data.len);
}

bool base64_decode(struct buf *out, struct span text) {
    if (!text.len)
        return true;
    if (text.len % 4 || text.len > INT_MAX)
        return false;
    /* OpenSSL takes '=' anywhere, skips blanks at the ends and counts padding as output. */
    const uint8_t *end = text.data + text.len;
    size_t padding = end[-1] != '=' ? 0 : end[-2] != '=' ? 1 : 2;
    size_t padded_len = text.len / 4 * 3;
    if (memchr(text.data, '=', text.len - padding) ||
        EVP_DecodeBlock(buf_reserve(out, padded_len), text.data, (int)text.len) != (int)padded_len)
        return false;
    out->len += padded_len - padding;
    return true;
}
