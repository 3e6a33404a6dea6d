#include "net/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>

static int prepared(int fd) {
    if (fd >= 0) {
        fcntl(fd, F_SETFD, FD_CLOEXEC);
        fcntl(fd, F_SETFL, O_NONBLOCK);
    }
    return fd;
}

int socket_in_network(const char *network, int family) {
    errno = ENOTSUP;
    return *network ? -1 : prepared(socket(family, SOCK_STREAM, 0));
}

int socket_accept(int listener) {
    return prepared(accept(listener, NULL, NULL));
}

bool socket_peer_has_hung_up(int fd) {
    return false;
}

bool socket_is_unanswered(int fd, uint64_t silence_ms, unsigned tries) {
    return false;
}

size_t socket_unacknowledged_bytes(int fd) {
    return 0;
}
