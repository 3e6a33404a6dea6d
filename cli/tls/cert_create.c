#include <unistd.h>

#include "base/text.h"
#include "cli/core/commands.h"
#include "cli/tls/identity.h"

#define DEFAULT_DAYS 365
#define MAX_DNS_NAME_BYTES 253
#define LABEL_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"

static const char *chosen_role(const struct invocation *invocation) {
    static const char *const roles[] = {"server", "client", "cli"};
    const char *role = NULL;
    for (size_t i = 0; i < ARRAY_SIZE(roles); i++)
        if (flag_bool(invocation, roles[i], false)) {
            if (role)
                return NULL;
            role = roles[i];
        }
    return role;
}

static bool consists_of(const char *text, const char *characters) {
    return *text && !text[strspn(text, characters)];
}

static bool add_name(GENERAL_NAMES *names, int kind, const char *text) {
    GENERAL_NAME *name = a2i_GENERAL_NAME(NULL, NULL, NULL, kind, text, 0);
    return name && sk_GENERAL_NAME_push(names, name);
}

static int add_chosen_names(GENERAL_NAMES *names, const struct invocation *invocation,
                            struct error *err) {
    VEC_EACH (const char, name, flag_list(invocation, "additional-dnsname")) {
        const char *domain = text_after(name, "*.");
        if (!consists_of(domain ? domain : name, LABEL_CHARACTERS ".") ||
            strlen(name) > MAX_DNS_NAME_BYTES || !add_name(names, GEN_DNS, name))
            return error_set(err, ERR_INVALID, "\"%s\" is not a DNS name", name);
    }
    VEC_EACH (const char, address, flag_list(invocation, "additional-ipaddress"))
        if (!add_name(names, GEN_IPADD, address))
            return error_set(err, ERR_INVALID, "\"%s\" is not an IP address", address);
    return 0;
}

static int load_ca(struct identity *ca, const struct invocation *invocation, struct error *err) {
    const char *path = flag_string(invocation, "ca", CA_STEM ".pem");
    if (access(path, F_OK) < 0)
        return error_set(err, ERR_NOT_FOUND,
                         "there is no %s; run \"orch tls ca create\" first, or give -ca and -key",
                         path);
    return identity_load_ca(ca, path, flag_string(invocation, "key", CA_STEM "-key.pem"), err);
}

static void names_freep(GENERAL_NAMES **names) {
    GENERAL_NAMES_free(*names);
}

static int create(const struct invocation *invocation, struct error *err) {
    const char *role = chosen_role(invocation);
    const char *region = flag_string(invocation, "region", "global");
    if (!role)
        return error_set(err, ERR_INVALID, "give exactly one of -server, -client and -cli");
    if (!consists_of(region, LABEL_CHARACTERS))
        return error_set(err, ERR_INVALID, "-region takes letters, digits, - and _");

    AUTO_FREE char *name = xasprintf("%s.%s.nomad", role, region);
    AUTO_FREE char *stem = xasprintf("%s-%s-nomad", region, role);
    CLEANUP(identity_deinit) struct identity ca = {0}, issued = {0};
    CLEANUP(names_freep) GENERAL_NAMES *names = GENERAL_NAMES_new();
    struct identity_request request = {.common_name = name,
                                       .days = DEFAULT_DAYS,
                                       .issuer = &ca,
                                       .names = names,
                                       .serves = !text_equal(role, "cli")};
    add_name(names, GEN_DNS, name);
    add_name(names, GEN_DNS, "localhost");
    if (request.serves)
        add_name(names, GEN_IPADD, "127.0.0.1");
    if (add_chosen_names(names, invocation, err) < 0 ||
        flag_int(invocation, "days", 1, MAX_DAYS, &request.days, err) < 0 ||
        load_ca(&ca, invocation, err) < 0 || identity_make(&issued, &request, err) < 0)
        return -1;
    return identity_save(&issued, stem, err);
}

const struct command tls_cert_create_command = {
    .name = "tls cert create",
    .summary = "Create a certificate for a server, node or user.",
    .details = "Writes REGION-ROLE-nomad.pem and REGION-ROLE-nomad-key.pem. Give a server's\n"
               "certificate every name and address by which users reach it:\n"
               "\n"
               "  orch tls cert create -server -additional-dnsname orch.example.com\n",
    .flags =
        (const struct flag[]){
            {"server", FLAG_BOOL, NULL, "For a server."},
            {"client", FLAG_BOOL, NULL, "For a node."},
            {"cli", FLAG_BOOL, NULL, "For a user, where agents have verify_https_client."},
            {"region", FLAG_STRING, "NAME", "The region. The default is global."},
            {"additional-dnsname", FLAG_LIST, "NAME", "A name besides localhost. May be repeated."},
            {"additional-ipaddress", FLAG_LIST, "IP",
             "An address besides 127.0.0.1. May be repeated."},
            {"days", FLAG_STRING, "N", "How long it is valid. The default is 365."},
            {"ca", FLAG_STRING, "FILE", "The CA's certificate. The default is " CA_STEM ".pem."},
            {"key", FLAG_STRING, "FILE", "The CA's key. The default is " CA_STEM "-key.pem."},
            {0},
        },
    .run = create,
};
