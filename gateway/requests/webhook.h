/* Posts JSON messages to one URL, in order and in the background. The URL is a secret, which no
 * line of the log shows. */
#pragma once

#include <jansson.h>

/* Borrows the URL. */
struct webhook *webhook_new(const char *url);
/* Drops what has not been sent. Takes NULL. */
void webhook_free(struct webhook *webhook);
/* A message that cannot be delivered, or for which its account has no room in the queue, is
 * dropped. The log then names it by its label. */
void webhook_post(struct webhook *webhook, const json_t *json, const char *label,
                  const char *account);
