/* "orch artifact": reads a download_order, forks the getter without root's rights, and writes the
 * files that the getter describes. It trusts none of them, and parses nothing that a server sent.
 * It succeeds only once the files are on disk, and prints the cause of a failure. SIGTERM and the
 * agent's end stop both processes. */
#pragma once

#include <stdnoreturn.h>

noreturn void installer_main(void);
