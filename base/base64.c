#include "base/base64.h"

#include <limits.h>
#include <openssl/evp.h>

#ifdef __x86_64__
#include <immintrin.h>

/* OpenSSL encodes a byte at a time. Each step loads 28 bytes and
 * encodes 24, so it leaves a rest in `data`. Returns the length of the text. */
__attribute__((target("avx2"))) static size_t encode_with_avx2(uint8_t *to, struct span *data) {
    const __m256i spread = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(1, 0, 2, 1, 4, 3, 5, 4, 7, 6, 8, 7, 10, 9, 11, 10));
    /* From a value to its character, by class: small letters, ten digits, '+', '/', capitals. */
    const __m256i distances = _mm256_broadcastsi128_si256(_mm_setr_epi8(
        'a' - 26, -4, -4, -4, -4, -4, -4, -4, -4, -4, -4, '+' - 62, '/' - 63, 'A', 0, 0));
    size_t steps = data->len < 28 ? 0 : (data->len - 4) / 24;
    const uint8_t *from = span_take(data, steps * 24).data;
    for (size_t i = 0; i < steps; i++, from += 24, to += 32) {
        __m256i bytes = _mm256_shuffle_epi8(
            _mm256_loadu2_m128i((const void *)(from + 12), (const void *)from), spread);
        __m256i values = _mm256_mulhi_epu16(bytes & _mm256_set1_epi32(0x0fc0fc00),
                                            _mm256_set1_epi32(0x04000040)) |
                         _mm256_mullo_epi16(bytes & _mm256_set1_epi32(0x003f03f0),
                                            _mm256_set1_epi32(0x01000010));
        __m256i classes = _mm256_subs_epu8(values, _mm256_set1_epi8(51)) |
                          (_mm256_cmpgt_epi8(_mm256_set1_epi8(26), values) & _mm256_set1_epi8(13));
        _mm256_storeu_si256((void *)to,
                            _mm256_add_epi8(values, _mm256_shuffle_epi8(distances, classes)));
    }
    return steps * 32;
}
#endif

void base64_encode(struct buf *out, struct span data) {
    uint8_t *to = buf_reserve(out, (data.len + 2) / 3 * 4 + 1);
    size_t done = 0;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        done = encode_with_avx2(to, &data);
#endif
    out->len += done + (size_t)EVP_EncodeBlock(to + done, data.data, (int)data.len);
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
