#include "http/proxy.h"

#include <arpa/inet.h>
#include <strings.h>

#include "base/text.h"

#define IPV6_BITS 128
#define IPV4_BITS 32

/* IPv4 addresses are mapped into IPv6. */
static bool parse_ip(const char *text, struct in6_addr *out) {
    *out = (struct in6_addr){0};
    out->s6_addr[10] = out->s6_addr[11] = 0xff;
    return inet_pton(AF_INET, text, &out->s6_addr[12]) == 1 || inet_pton(AF_INET6, text, out) == 1;
}

static bool is_in_network(const char *host, const char *network, const char *length) {
    struct in6_addr ip, first;
    int64_t bits, most = strchr(network, ':') ? IPV6_BITS : IPV4_BITS;
    if (!parse_ip(host, &ip) || !parse_ip(network, &first) ||
        (length && !text_to_int(length, 0, most, &bits)) ||
        !IN6_IS_ADDR_V4MAPPED(&ip) != !IN6_IS_ADDR_V4MAPPED(&first))
        return false;
    bits = length ? bits + IPV6_BITS - most : IPV6_BITS;
    for (int i = 0; i < bits; i++)
        if ((ip.s6_addr[i / 8] ^ first.s6_addr[i / 8]) & 0x80 >> i % 8)
            return false;
    return true;
}

/* "example.com" is that name and those under it; ".example.com" only those under it. */
static bool is_in_domain(const char *host, const char *domain) {
    size_t len = strlen(host), wanted = strlen(domain);
    struct in6_addr ip;
    return len >= wanted && !parse_ip(host, &ip) && strcasecmp(host + len - wanted, domain) == 0 &&
           (*domain == '.' || len == wanted || host[len - wanted - 1] == '.');
}

static bool matches_entry(const struct address *address, char *entry) {
    if (text_equal(entry, "*"))
        return true;
    char *length = entry;
    strsep(&length, "/");
    if (length)
        return is_in_network(address->host, entry, length);
    struct address listed;
    struct error ignored;
    entry += text_after(entry, "*.") != NULL;
    return address_parse(entry, address->port, &listed, &ignored) == 0 &&
           listed.port == address->port &&
           (is_in_network(address->host, listed.host, NULL) ||
            is_in_domain(address->host, listed.host));
}

bool proxy_is_bypassed(const struct address *address, const char *list) {
    AUTO_FREE char *copy = xstrdup(list);
    for (char *rest = copy, *entry; (entry = strsep(&rest, ", \t\r\n"));)
        if (matches_entry(address, entry))
            return true;
    return address_is_loopback(address) || is_in_network(address->host, "127.0.0.0", "8");
}

static const char *value_of(const char *variable) {
    return (variable ? getenv(variable) : NULL) ?: "";
}

/* The first that is set and not empty, or NULL. */
static const char *either_variable(const char *first, const char *second) {
    return *value_of(first) ? first : *value_of(second) ? second : NULL;
}

int proxy_choose(const struct location *server, struct proxy *out, struct error *err) {
    *out = (struct proxy){0};
    bool uses_tls = location_uses_tls(server);
    const char *variable = uses_tls ? either_variable("HTTPS_PROXY", "https_proxy")
                                    : either_variable("HTTP_PROXY", "http_proxy");
    if (!variable ||
        proxy_is_bypassed(&server->address, value_of(either_variable("NO_PROXY", "no_proxy"))))
        return 0;
    if (!uses_tls && *value_of("REQUEST_METHOD"))
        return error_set(err, ERR_INVALID,
                         "%s is refused in a CGI program, where a request's header can set it",
                         variable);
    const char *value = value_of(variable);
    AUTO_FREE char *url = xasprintf("%s%s", strstr(value, "://") ? "" : "http://", value);
    if (!location_parse(url, &out->location) || location_may_split_password(url))
        return error_set(
            err, ERR_INVALID,
            "%s must be like http://USER:PASSWORD@HOST:PORT, or https:// or socks5://, "
            "with the password's special characters %%-escaped",
            variable);
    out->variable = variable;
    return 0;
}

void proxy_clear(struct proxy *proxy) {
    location_clear(&proxy->location);
    proxy->variable = NULL;
}

char *proxy_name(const struct proxy *proxy) {
    AUTO_FREE char *origin = location_origin(&proxy->location);
    return xasprintf("the proxy %s (%s)", origin, proxy->variable);
}
