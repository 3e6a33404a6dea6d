/* The `next_token` of a list: the key at which its next page starts, encrypted. The key may be that
 * of a record which the caller may not see, and a caller who could choose keys could search for
 * such records by where pages end. Any server of the region reads any other's tokens. */
#pragma once

#include "store/view.h"

/* Starts every token, which tells it from one that Nomad made. */
#define PAGE_TOKEN_PREFIX "orch-"

/* To free. It needs no escaping in a URL. */
char *page_token_seal(struct view *view, const char *key);
/* The key, to free; NULL if no server of this region made the token. */
char *page_token_open(struct view *view, const char *token);
