#include "cli/ssh/stdio_socket.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#define COPY_BYTES (256 * KIB)
#define QUEUE_BYTES MIB /* in the kernel, if it allows that: small queues cost many wake-ups */

struct direction {
    int from, to, socket;
    uint8_t bytes[COPY_BYTES];
};

/* Whoever started us may have left a descriptor non-blocking. */
static bool may_retry(int fd, short event) {
    if (errno == EAGAIN)
        poll(&(struct pollfd){fd, .events = event}, 1, -1);
    return errno == EAGAIN || errno == EINTR;
}

static bool copy_some(struct direction *direction) {
    ssize_t len = read(direction->from, direction->bytes, COPY_BYTES);
    if (len <= 0)
        return len < 0 && may_retry(direction->from, POLLIN);
    for (ssize_t done = 0; done < len;) {
        ssize_t written = write(direction->to, direction->bytes + done, (size_t)(len - done));
        if (written < 0 && !may_retry(direction->to, POLLOUT))
            return false;
        done += MAX(written, 0);
    }
    return true;
}

static void *copy_all(void *ctx) {
    struct direction *direction = ctx;
#ifdef SPLICE_F_MOVE /* spares two copies of each byte, for as long as it works */
    /* A splice that waited for data would hold the pipe's lock, and with it ssh. */
    while (poll(&(struct pollfd){direction->from, .events = POLLIN}, 1, -1) > 0 &&
           splice(direction->from, NULL, direction->to, NULL, QUEUE_BYTES, SPLICE_F_MOVE) > 0)
        continue;
#endif
    while (copy_some(direction))
        continue;
    shutdown(direction->socket, SHUT_WR);
    return NULL;
}

int stdio_socket_open(struct error *err) {
    static struct direction in, out;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) < 0 || fcntl(ends[0], F_SETFL, O_NONBLOCK) < 0)
        return error_errno(err, "make a socket");
    in.from = STDIN_FILENO;
    out.to = STDOUT_FILENO;
    in.to = out.from = in.socket = out.socket = ends[1];
    struct direction *both[] = {&in, &out};
    for (size_t i = 0; i < ARRAY_SIZE(both); i++) {
        setsockopt(ends[i], SOL_SOCKET, SO_SNDBUF, &(int){QUEUE_BYTES}, sizeof(int));
#ifdef F_SETPIPE_SZ
        fcntl(i ? STDOUT_FILENO : STDIN_FILENO, F_SETPIPE_SZ, (int)QUEUE_BYTES);
#endif
        pthread_t thread;
        if ((errno = pthread_create(&thread, NULL, copy_all, both[i])))
            return error_errno(err, "start a thread");
        pthread_detach(thread);
    }
    return ends[0];
}
