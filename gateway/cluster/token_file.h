/* Keeps a gateway's own token equal to what a file holds. The file is read every second: no
 * notification would cover a rename, a swapped link and a new mount alike. */
#pragma once

#include "base/error.h"

/* Sets `*token`, which the caller frees, and replaces it whenever the file holds another. A file
 * that becomes unusable is logged, and changes nothing. */
MUST_USE struct token_file *token_file_follow(const char *path, char **token, struct error *err);
/* Takes NULL. */
void token_file_close(struct token_file *file);
