/* Public keys, as the JSON of RFC 7517, and the base64 of JOSE. */
#pragma once

#include "base/record.h"

/* For URLs, and without padding. To free. */
char *base64url_encode(struct span data);
/* Appends to `out`. */
MUST_USE bool base64url_decode(struct buf *out, struct span text);

/* Of an RSA or EC public key, or of a certificate's. */
MUST_USE json_t *jwk_from_pem(const char *pem, struct error *err);
/* The length of a signature by that key and algorithm. 0 if the key is not meant for that, or is
 * too weak, or if the algorithm is not RS, PS or ES with 256, 384 or 512. */
size_t jwk_signature_bytes(const json_t *key, const char *algorithm);
bool jwk_knows_algorithm(const char *algorithm);
