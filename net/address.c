#include "net/address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <strings.h>

#include "base/text.h"

int address_parse(const char *text, uint16_t default_port, struct address *out, struct error *err) {
    const char *host = text, *rest = text + strcspn(text, ":");
    size_t host_len = (size_t)(rest - host);
    if (*text == '[' && (rest = strchr(text, ']'))) {
        host_len = (size_t)(rest++ - ++host);
    } else if (rest && *rest && strchr(rest + 1, ':')) { /* IPv6 with no port */
        host_len = strlen(text);
        rest = "";
    }
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_:%";
    int64_t port = default_port;
    if (!rest || !host_len || host_len >= sizeof(out->host) || strspn(host, allowed) < host_len ||
        (*rest && (*rest != ':' || !text_to_int(rest + 1, 0, UINT16_MAX, &port))))
        return error_set(err, ERR_INVALID, "\"%s\" is not an address like host:port", text);
    *out = (struct address){.port = (uint16_t)port};
    memcpy(out->host, host, host_len);
    return 0;
}

char *address_format(const struct address *address) {
    if (strchr(address->host, ':'))
        return xasprintf("[%s]:%u", address->host, address->port);
    return xasprintf("%s:%u", address->host, address->port);
}

bool address_is_loopback(const struct address *address) {
    struct in_addr v4;
    struct in6_addr v6;
    if (inet_pton(AF_INET, address->host, &v4) == 1)
        return ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET;
    if (inet_pton(AF_INET6, address->host, &v6) == 1)
        return IN6_IS_ADDR_LOOPBACK(&v6);
    return strcasecmp(address->host, "localhost") == 0;
}

bool address_is_wildcard(const struct address *address) {
    return text_equal(address->host, "0.0.0.0") || text_equal(address->host, "::");
}

bool address_is_link_local(const struct sockaddr_storage *socket) {
    static const uint8_t v4_prefix[] = {169, 254},
                         aws[16] = {0xfd, 0, 0x0e, 0xc2, [14] = 0x02, 0x54};
    const struct sockaddr_in *v4 = (const struct sockaddr_in *)socket;
    const struct in6_addr *v6 = &((const struct sockaddr_in6 *)socket)->sin6_addr;
    if (socket->ss_family != AF_INET6)
        return socket->ss_family == AF_INET &&
               memcmp(&v4->sin_addr, v4_prefix, sizeof(v4_prefix)) == 0;
    if (IN6_IS_ADDR_V4MAPPED(v6))
        return memcmp(&v6->s6_addr[12], v4_prefix, sizeof(v4_prefix)) == 0;
    return IN6_IS_ADDR_LINKLOCAL(v6) || memcmp(v6, aws, sizeof(aws)) == 0;
}

void address_from_socket(const struct sockaddr_storage *socket, struct address *out) {
    const struct sockaddr_in *v4 = (const struct sockaddr_in *)socket;
    const struct sockaddr_in6 *v6 = (const struct sockaddr_in6 *)socket;
    *out = (struct address){.port = ntohs(v4->sin_port)};
    if (socket->ss_family == AF_INET)
        inet_ntop(AF_INET, &v4->sin_addr, out->host, sizeof(out->host));
    else if (IN6_IS_ADDR_V4MAPPED(&v6->sin6_addr))
        inet_ntop(AF_INET, &v6->sin6_addr.s6_addr[12], out->host, sizeof(out->host));
    else
        inet_ntop(AF_INET6, &v6->sin6_addr, out->host, sizeof(out->host));
}

int address_resolve(const struct address *address, int flags, struct addrinfo **out) {
    char port[8];
    snprintf(port, sizeof(port), "%u", address->port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = flags | AI_NUMERICSERV};
    return getaddrinfo(address->host, port, &hints, out);
}

char *address_account(const char *host) {
    struct in6_addr ip;
    char network[INET6_ADDRSTRLEN];
    if (inet_pton(AF_INET6, host, &ip) != 1 || IN6_IS_ADDR_V4MAPPED(&ip))
        return xstrdup(host);
    memset(&ip.s6_addr[8], 0, 8);
    return xasprintf("%s/64", inet_ntop(AF_INET6, &ip, network, sizeof(network)));
}
