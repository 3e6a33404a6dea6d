#include "gateway/api/proxies.h"

#include <arpa/inet.h>

#include "base/text.h"
#include "net/address.h"

#define IPV6_BITS 128
#define IPV4_BITS 32

/* IPv4 is mapped into IPv6. */
struct network {
    struct in6_addr address;
    int64_t bits;
};

static bool parse_ip(const char *text, struct in6_addr *out) {
    *out = (struct in6_addr){.s6_addr = {[10] = 0xff, [11] = 0xff}};
    return inet_pton(AF_INET, text, &out->s6_addr[12]) == 1 || inet_pton(AF_INET6, text, out) == 1;
}

static bool parse_network(const char *text, struct network *out) {
    const char *slash = strchrnul(text, '/');
    AUTO_FREE char *host = xstrndup(text, (size_t)(slash - text));
    int64_t width = strchr(host, ':') ? IPV6_BITS : IPV4_BITS, bits = width;
    if (!parse_ip(host, &out->address) || (*slash && !text_to_int(slash + 1, 0, width, &bits)))
        return false;
    out->bits = IPV6_BITS - width + bits;
    return true;
}

int proxy_check(const char *text, struct error *err) {
    struct network network;
    if (parse_network(text, &network))
        return 0;
    return error_set(err, ERR_INVALID, "\"%s\" is not an IP address or a block like 10.0.0.0/8",
                     text);
}

static bool contains(const struct network *network, const struct in6_addr *ip) {
    for (int64_t bit = 0; bit < network->bits; bit++)
        if ((network->address.s6_addr[bit / 8] ^ ip->s6_addr[bit / 8]) & (0x80 >> bit % 8))
            return false;
    return true;
}

static bool is_trusted(const char *host, const struct strings *trusted) {
    struct in6_addr ip;
    struct network network;
    VEC_EACH (char, entry, trusted)
        if (parse_ip(host, &ip) && parse_network(entry, &network) && contains(&network, &ip))
            return true;
    return false;
}

/* Some proxies add the port. */
static bool parse_hop(char *text, struct address *hop) {
    struct error ignored;
    struct in6_addr ip;
    text += strspn(text, " \t");
    text[strcspn(text, " \t")] = '\0';
    return address_parse(text, 0, hop, &ignored) == 0 && parse_ip(hop->host, &ip);
}

char *source_of(const struct http_request *request, const struct strings *trusted) {
    char *source = xstrdup(request->remote_host);
    AUTO_FREE char *hops = xstrdup(http_header(request->headers, "x-forwarded-for"));
    while (*hops && is_trusted(source, trusted)) {
        char *comma = strrchr(hops, ',');
        struct address hop;
        if (!parse_hop(comma ? comma + 1 : hops, &hop))
            break;
        text_replace(&source, hop.host);
        *(comma ? comma : hops) = '\0';
    }
    return source;
}

bool is_proxied(const struct http_request *request) {
    static const char *const signs[] = {"forwarded",         "via",
                                        "x-forwarded-for",   "x-forwarded-host",
                                        "x-forwarded-proto", "x-real-ip"};
    for (size_t i = 0; i < ARRAY_SIZE(signs); i++)
        if (string_map_get(request->headers, signs[i]))
            return true;
    return false;
}
