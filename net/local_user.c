#include "net/local_user.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>

#include "base/file.h"

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* Returns the address family. The kernel files a mapped address under IPv4. */
static uint8_t copy_endpoint(const union socket_address *from, __be32 address[4], __be16 *port) {
    if (from->any.sa_family == AF_INET) {
        *port = from->v4.sin_port;
        address[0] = from->v4.sin_addr.s_addr;
        return AF_INET;
    }
    *port = from->v6.sin6_port;
    if (IN6_IS_ADDR_V4MAPPED(&from->v6.sin6_addr)) {
        address[0] = from->v6.sin6_addr.s6_addr32[3];
        return AF_INET;
    }
    memcpy(address, &from->v6.sin6_addr, sizeof(from->v6.sin6_addr));
    return AF_INET6;
}

bool socket_local_user(int fd, uid_t *uid) {
    union socket_address ours = {0}, theirs = {0};
    if (getsockname(fd, &ours.any, &(socklen_t){sizeof(ours)}) < 0 ||
        getpeername(fd, &theirs.any, &(socklen_t){sizeof(theirs)}) < 0)
        return false;
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {
        {sizeof(request), SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST},
        {.sdiag_protocol = IPPROTO_TCP,
         .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}},
    };
    struct inet_diag_sockid *id = &request.body.id;
    request.body.sdiag_family = copy_endpoint(&theirs, id->idiag_src, &id->idiag_sport);
    copy_endpoint(&ours, id->idiag_dst, &id->idiag_dport);

    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } reply;
    AUTO_CLOSE int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (kernel < 0 || send(kernel, &request, sizeof(request), 0) < 0 ||
        recv(kernel, &reply, sizeof(reply), MSG_DONTWAIT) < (ssize_t)sizeof(reply) ||
        reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
        return false;
    *uid = reply.body.idiag_uid;
    /* A socket that its process has closed has no inode, and shows as root's. With no connection
     * to match, the kernel reports a listener on the peer's port, which has no destination. */
    return reply.body.idiag_inode && reply.body.id.idiag_dport == id->idiag_dport;
}
