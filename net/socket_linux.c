#include "net/socket.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/ioctl.h>

#include "base/file.h"

/* A socket stays in the namespace that its thread was in when it was made. */
int socket_in_network(const char *network, int family) {
    int type = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC;
    if (!*network)
        return socket(family, type, 0);
    AUTO_CLOSE int home = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int there = open(network, O_RDONLY | O_CLOEXEC);
    if (home < 0 || there < 0 || setns(there, CLONE_NEWNET) < 0)
        return -1;
    int fd = socket(family, type, 0);
    if (setns(home, CLONE_NEWNET) < 0)
        abort(); /* the agent must not go on in a task's network */
    return fd;
}

int socket_accept(int listener) {
    return accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
}

static struct tcp_info info_of(int fd) {
    struct tcp_info info = {0};
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
    return info;
}

bool socket_peer_has_hung_up(int fd) {
    return info_of(fd).tcpi_state == TCP_CLOSE_WAIT;
}

/* TCP_USER_TIMEOUT would be simpler, but it also drops a peer whose window is merely full. */
bool socket_is_unanswered(int fd, uint64_t silence_ms, unsigned tries) {
    struct tcp_info info = info_of(fd);
    return info.tcpi_last_ack_recv >= silence_ms &&
           MAX(info.tcpi_retransmits, info.tcpi_probes) >= tries;
}

size_t socket_unacknowledged_bytes(int fd) {
    int bytes = 0;
    ioctl(fd, SIOCOUTQ, &bytes);
    return (size_t)bytes;
}
