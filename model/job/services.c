
#include "base/clock.h"
#include "base/text.h"
#include "model/check.h"
#include "model/job/validate.h"

#define MAX_SERVICES 64
#define MAX_CHECKS 64 /* in a group and its tasks together */
#define MAX_LABEL_BYTES 512
#define MAX_LINE_BYTES (4 * KIB)
#define MAX_BODY_BYTES (64 * KIB)
#define MAX_HEADERS 32
#define DEFAULT_INTERVAL_NS (10 * SECOND_NS)
#define DEFAULT_TIMEOUT_NS (2 * SECOND_NS)
#define MIN_PERIOD_NS (100 * MILLISECOND_NS)

static void fill_service(const struct group *group, struct service *service, const char *name,
                         const char *task) {
    network_prefer_task_port(group, task, &service->port_label);
    text_default(&service->name, name);
    text_default(&service->task, task);
    AUTO_FREE char *check_label = xasprintf("service: \"%.256s\" check", service->name);
    VEC_EACH (struct check, check, &service->checks) {
        text_default(&check->name, check_label);
        network_prefer_task_port(group, task, &check->port_label);
        text_default(&check->port_label, service->port_label);
        text_default(&check->task, service->task);
        if (!check->interval_ns)
            check->interval_ns = DEFAULT_INTERVAL_NS;
        if (!check->timeout_ns)
            check->timeout_ns = DEFAULT_TIMEOUT_NS;
        if (text_equal(check->type, "http")) {
            text_default(&check->protocol, "http");
            text_default(&check->method, "GET");
            text_default(&check->path, "/");
        }
    }
}

void services_fill_defaults(const struct job *job, struct group *group) {
    AUTO_FREE char *name = xasprintf("%.128s-%.128s", job->name, group->name);
    VEC_EACH (struct service, service, &group->services)
        fill_service(group, service, name, "");
    VEC_EACH (struct task, task, &group->tasks) {
        AUTO_FREE char *own = xasprintf("%s-%.128s", name, task->name);
        VEC_EACH (struct service, service, &task->services)
            fill_service(group, service, own, task->name);
    }
}

/* Either may be empty. */
static int check_port_and_task(const struct group *group, const char *port, const char *task,
                               struct error *err) {
    if (check_text("port", port, MAX_NAME_BYTES, err) < 0 ||
        check_text("task", task, MAX_NAME_BYTES, err) < 0)
        return -1;
    int64_t number;
    if (*port && !group_port(group, port) && !text_to_int(port, 1, UINT16_MAX, &number))
        return error_set(err, ERR_INVALID, "the group's network has no port labelled \"%s\"", port);
    if (*task && !group_task(group, task))
        return error_set(err, ERR_INVALID, "the group has no task \"%s\"", task);
    return 0;
}

static int check_header(const char *name, const json_t *values, struct error *err) {
    if (check_identifier("header name", name, "-_.", err) < 0)
        return -1;
    bool is_list = json_is_array(values) && json_array_size(values) <= MAX_HEADERS;
    for (size_t i = 0; is_list && i < json_array_size(values); i++) {
        const char *value = json_string_value(json_array_get(values, i));
        is_list = value != NULL;
        /* The cause would quote the value, which may be a secret. */
        if (value && check_text("", value, MAX_LINE_BYTES, err) < 0)
            return error_set(err, ERR_INVALID, "header \"%s\" must be a line of at most %zu bytes",
                             name, MAX_LINE_BYTES);
    }
    return is_list ? 0
                   : error_set(err, ERR_INVALID, "header \"%s\" must be a list of up to %d strings",
                               name, MAX_HEADERS);
}

static int check_request(const struct check *check, struct error *err) {
    if (!text_equal(check->protocol, "http") && !text_equal(check->protocol, "https"))
        return error_set(err, ERR_INVALID, "protocol must be \"http\" or \"https\"");
    if (check_identifier("method", check->method, "-", err) < 0 ||
        check_text("path", check->path, MAX_LINE_BYTES, err) < 0 ||
        check_range("the body's length", (int64_t)strlen(check->body), 0, MAX_BODY_BYTES, err) < 0)
        return -1;
    if (*check->path != '/' || strchr(check->path, ' '))
        return error_set(err, ERR_INVALID, "path must start with '/' and hold no space");
    if (check->headers &&
        (!json_is_object(check->headers) || json_object_size(check->headers) > MAX_HEADERS))
        return error_set(err, ERR_INVALID, "header must be an object of up to %d lists",
                         MAX_HEADERS);
    const char *name;
    json_t *values;
    json_object_foreach (check->headers, name, values)
        if (check_header(name, values, err) < 0)
            return -1;
    return 0;
}

static int check_check(const struct group *group, const struct check *check, struct error *err) {
    if (check_name("type", check->type, "", err) < 0 ||
        check_port_and_task(group, check->port_label, check->task, err) < 0)
        return -1;
    if (check->interval_ns < MIN_PERIOD_NS || check->interval_ns > 24 * HOUR_NS)
        return error_set(err, ERR_INVALID, "interval must be from 100ms to 24h");
    if (check->timeout_ns < MIN_PERIOD_NS || check->timeout_ns > HOUR_NS)
        return error_set(err, ERR_INVALID, "timeout must be from 100ms to 1h");
    if (text_equal(check->type, "script")) {
        if (!*check->task)
            return error_set(err, ERR_INVALID, "a script check needs a task to run in");
        return *check->command ? 0 : error_set(err, ERR_INVALID, "a script check needs a command");
    }
    bool is_http = text_equal(check->type, "http");
    if (!is_http && !text_equal(check->type, "tcp"))
        return error_set(err, ERR_INVALID, "type \"%s\" is not supported: use http, tcp or script",
                         check->type);
    if (!*check->port_label)
        return error_set(err, ERR_INVALID, "a check of type %s needs a port", check->type);
    return is_http ? check_request(check, err) : 0;
}

static int check_service(const struct group *group, const struct service *service,
                         struct error *err) {
    if (check_port_and_task(group, service->port_label, service->task, err) < 0)
        return -1;
    for (size_t i = 0; i < service->checks.count; i++) {
        const struct check *check = service->checks.items[i];
        if (check_text("name", check->name, MAX_LABEL_BYTES, err) < 0 ||
            check_check(group, check, err) < 0)
            return error_wrap(err, "check %zu", i + 1);
    }
    return 0;
}

static int check_services(const struct group *group, const struct vec *services, int64_t *checks,
                          struct error *err) {
    if (check_range("the number of services", (int64_t)services->count, 0, MAX_SERVICES, err) < 0)
        return -1;
    VEC_EACH (const struct service, service, services) {
        *checks += (int64_t)service->checks.count;
        if (check_text("service name", service->name, MAX_LABEL_BYTES, err) < 0)
            return -1;
        if (check_service(group, service, err) < 0)
            return error_wrap(err, "service \"%.128s\"", service->name);
    }
    return 0;
}

int services_validate(const struct group *group, struct error *err) {
    int64_t checks = 0;
    if (check_services(group, &group->services, &checks, err) < 0)
        return -1;
    VEC_EACH (const struct task, task, &group->tasks)
        if (check_services(group, &task->services, &checks, err) < 0)
            return error_wrap(err, "task \"%s\"", task->name);
    return check_range("the number of checks", checks, 0, MAX_CHECKS, err);
}
