#include "model/job/network.h"

#include "base/text.h"
#include "model/check.h"
#include "model/job/validate.h"

#define MAX_PORTS 128

static void sort_ports(struct network *network) {
    CLEANUP(vec_clear) struct vec all = network->reserved_ports;
    VEC_EACH (struct port_request, port, &network->dynamic_ports)
        vec_push(&all, port);
    vec_clear(&network->dynamic_ports);
    network->reserved_ports = network->dynamic_ports = (struct vec){0};
    VEC_EACH (struct port_request, port, &all)
        vec_push(port->value ? &network->reserved_ports : &network->dynamic_ports, port);
}

void network_fill_defaults(struct group *group) {
    VEC_EACH (struct network, network, &group->networks) {
        text_default(&network->mode, "host");
        sort_ports(network);
    }
}

const struct port_request *group_port(const struct group *group, const char *label) {
    const struct network *network = group_network(group);
    const struct port_request *port = port_labelled(&network->reserved_ports, label);
    return port ? port : port_labelled(&network->dynamic_ports, label);
}

const char *network_address(const struct group *group, const struct node *node) {
    return text_equal(group_network(group)->mode, "none") ? "127.0.0.1" : node_task_address(node);
}

char *task_port_label(const char *task, const char *label) {
    return xasprintf("%.*s.%s", MAX_NAME_BYTES, task, label);
}

static size_t count_ports(const struct network *network) {
    return network->reserved_ports.count + network->dynamic_ports.count;
}

void network_prefer_task_port(const struct group *group, const char *task, char **label) {
    AUTO_FREE char *own = task_port_label(task, *label);
    /* The job is not validated yet, and a search for each service must stay short. */
    if (count_ports(group_network(group)) <= MAX_PORTS && group_port(group, own))
        text_replace(label, own);
}

static int check_label(const struct group *group, const char *label, struct error *err) {
    const char *dot = strrchr(label, '.');
    AUTO_FREE char *task = dot ? xstrndup(label, (size_t)(dot - label)) : NULL;
    return check_identifier("port label", task && group_task(group, task) ? dot + 1 : label, "-_",
                            err);
}

static int check_ports(const struct group *group, const struct vec *ports, struct error *err) {
    VEC_EACH (const struct port_request, port, ports) {
        if (check_label(group, port->label, err) < 0 ||
            check_range("a static port", port->value, 0, UINT16_MAX, err) < 0)
            return -1;
        if (group_port(group, port->label) != port)
            return error_set(err, ERR_INVALID, "two ports are labelled \"%s\"", port->label);
        VEC_EACH (const struct port_request, other, ports)
            if (port->value && other != port && other->value == port->value)
                return error_set(err, ERR_INVALID, "static port %d is asked for twice",
                                 (int)port->value);
    }
    return 0;
}

int network_check_mode(const struct group *group, struct error *err) {
    const struct network *network = group_network(group);
    if (check_name("network mode", network->mode, "", err) < 0)
        return -1;
    if (!text_equal(network->mode, "host") && !text_equal(network->mode, "none"))
        return error_set(err, ERR_INVALID,
                         "network mode \"%s\" is not supported; use \"host\" or \"none\"",
                         network->mode);
    return 0;
}

int network_validate(const struct group *group, struct error *err) {
    const struct network *network = group_network(group);
    if (group->networks.count > 1)
        return error_set(err, ERR_INVALID, "a group has at most one network");
    size_t count = count_ports(network);
    if (check_range("the number of ports", (int64_t)count, 0, MAX_PORTS, err) < 0 ||
        check_ports(group, &network->reserved_ports, err) < 0)
        return -1;
    return check_ports(group, &network->dynamic_ports, err);
}
