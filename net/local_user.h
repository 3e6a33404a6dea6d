/* Which user of this machine is at the other end of a TCP connection. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* False if the peer is on another machine, in another network namespace, or has closed its end. */
bool socket_local_user(int fd, uid_t *uid);
