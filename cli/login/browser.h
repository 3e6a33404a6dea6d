/* Opens a web address in the user's browser. */
#pragma once

#include <stdbool.h>

/* With $BROWSER, or else xdg-open or open. False if none could be started. It is not waited for. */
bool browser_open(const char *url);
