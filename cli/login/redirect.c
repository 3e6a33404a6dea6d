#include "cli/login/redirect.h"

#include <errno.h>
#include <poll.h>
#include <strings.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "cli/core/output.h"
#include "http/server.h"
#include "http/url.h"

#define DEFAULT_PORT 4649
#define CALLBACK_PATH "/oidc/callback"
#define PLAIN_TEXT "text/plain; charset=utf-8"
#define MAX_PASTED_BYTES (64 * KIB)
#define MAX_CONNECTIONS 32
#define INPUT_POLL_MS 50

struct redirect {
    char *uri;
    struct http_server *servers[2]; /* "localhost" is two addresses; either may be NULL */
    struct budget connections;
    struct http_request *browser; /* has brought the answer, and waits for the outcome */
    struct timer deadline, input_poll;
    struct buf pasted;

    const char *state; /* NULL except in redirect_await */
    struct string_map *answer;
    struct error *err;
    int result;
};

static void conclude(struct redirect *redirect, int result) {
    if (!TAKE(redirect->state))
        return;
    redirect->result = result;
    loop_stop();
}

int redirect_parameters(const char *url, struct string_map *out, struct error *err) {
    const char *mark = strchr(url, '?'), *start = mark ? mark + 1 : url;
    AUTO_FREE char *query = xstrndup(start, strcspn(start, "#"));
    return url_parse_query(query, out, err);
}

/* Fails if the parameters are not the answer to this sign-in. */
static int take_answer(struct redirect *redirect, const struct string_map *parameters,
                       struct error *err) {
    const char *state = string_map_get(parameters, "state");
    const char *code = string_map_get(parameters, "code");
    const char *refusal = string_map_get(parameters, "error");
    if (!refusal && (!code || !*code))
        return error_set(err, ERR_INVALID, "that address has no code");
    if (!redirect->state || !state || !text_equal(state, redirect->state))
        return error_set(err, ERR_INVALID,
                         "that address is from another sign-in: its state differs");
    const char *why = string_map_get(parameters, "error_description");
    string_map_merge(redirect->answer, parameters);
    conclude(redirect, !refusal
                           ? 0
                           : error_set(redirect->err, ERR_DENIED, "the provider refused: %s%s%s",
                                       refusal, why ? ": " : "", why ? why : ""));
    return 0;
}

static void on_browser_left(void *ctx) {
    ((struct redirect *)ctx)->browser = NULL;
}

static void on_request(void *ctx, struct http_request *request) {
    struct redirect *redirect = ctx;
    CLEANUP(string_map_clear) struct string_map parameters = {0};
    struct error err;
    string_map_set(&request->reply_headers, "Cache-Control", "no-store");
    string_map_set(&request->reply_headers, "X-Content-Type-Options", "nosniff");
    if (!text_equal(request->method, "GET") || !text_equal(request->path, CALLBACK_PATH)) {
        http_respond_error(request, &(struct error){ERR_NOT_FOUND, "not found"});
    } else if (url_parse_query(request->query, &parameters, &err) < 0 ||
               take_answer(redirect, &parameters, &err) < 0) {
        http_respond_error(request, &err);
    } else {
        redirect->browser = request;
        request->on_cancel = on_browser_left;
        request->ctx = redirect;
    }
}

static int take_pasted(struct redirect *redirect, const char *text, struct error *err) {
    CLEANUP(string_map_clear) struct string_map parameters = {0};
    return redirect_parameters(text, &parameters, err) < 0
               ? -1
               : take_answer(redirect, &parameters, err);
}

static void take_line(struct redirect *redirect) {
    const char *start = buf_text(&redirect->pasted) + strspn(buf_text(&redirect->pasted), " \t");
    AUTO_FREE char *text = xstrndup(start, strcspn(start, " \t\r"));
    struct error err;
    buf_clear(&redirect->pasted);
    if (*text && take_pasted(redirect, text, &err) < 0)
        print_problem("%s; still waiting", err.message);
}

/* Reading a terminal from the background would stop this process. */
static bool has_input(void) {
    pid_t foreground = tcgetpgrp(STDIN_FILENO);
    return (foreground < 0 || foreground == getpgrp()) &&
           poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, 0) > 0;
}

static void on_input_ended(struct redirect *redirect) {
    take_line(redirect);
    if (redirect->state && !redirect->servers[0])
        conclude(redirect, error_set(redirect->err, ERR_INVALID,
                                     "nothing was pasted, and the browser cannot call back"));
}

/* Polls, since the loop can neither watch a file nor leave a shared terminal in blocking mode. */
static void read_input(void *ctx) {
    struct redirect *redirect = ctx;
    for (size_t count = 0; count < MAX_PASTED_BYTES && redirect->state && has_input(); count++) {
        char byte; /* one at a time: what follows the line is for whoever reads next */
        ssize_t got = read(STDIN_FILENO, &byte, 1);
        if (got < 0 && (errno == EINTR || errno == EAGAIN))
            break;
        if (got <= 0) {
            on_input_ended(redirect);
            return;
        }
        if (byte == '\n')
            take_line(redirect);
        else if (redirect->pasted.len < MAX_PASTED_BYTES)
            buf_append(&redirect->pasted, span_of(&byte, 1));
    }
    timer_start(&redirect->input_poll, INPUT_POLL_MS, read_input, redirect);
}

static void on_deadline(void *ctx) {
    struct redirect *redirect = ctx;
    if (redirect->state)
        conclude(redirect, error_set(redirect->err, ERR_UNAVAILABLE,
                                     "the sign-in was not finished in time; run orch login again"));
}

int redirect_await(struct redirect *redirect, const char *state, int64_t timeout_ns,
                   struct string_map *answer, struct error *err) {
    redirect->state = state;
    redirect->answer = answer;
    redirect->err = err;
    timer_start(&redirect->deadline, (uint64_t)(timeout_ns / MILLISECOND_NS), on_deadline,
                redirect);
    timer_start(&redirect->input_poll, 0, read_input, redirect);
    loop_run();
    timer_stop(&redirect->deadline);
    timer_stop(&redirect->input_poll);
    return redirect->result;
}

static struct http_server *serve(struct redirect *redirect, const char *host, uint16_t *port,
                                 struct error *err) {
    struct address address = {.port = *port};
    text_copy(address.host, sizeof(address.host), host);
    struct listener *listener = listener_open(&address, err);
    if (!listener)
        return NULL;
    *port = address.port;
    return http_server_start(listener,
                             &(struct http_server_options){.on_request = on_request,
                                                           .ctx = redirect,
                                                           .strangers = &redirect->connections});
}

struct redirect *redirect_listen(const char *callback, struct error *err) {
    struct address address;
    struct error cause;
    if (address_parse(callback, DEFAULT_PORT, &address, err) < 0 ||
        !address_is_loopback(&address)) {
        error_set(err, ERR_INVALID,
                  "-oidc-callback-addr must be on loopback, like " DEFAULT_CALLBACK);
        return NULL;
    }
    struct redirect *redirect = NEW(struct redirect);
    redirect->connections = (struct budget){"to orch login", MAX_CONNECTIONS, 0.5,
                                            .memory = {"memory", .capacity = 16 * MIB}};
    /* No resolver is asked what "localhost" is. */
    bool is_name = strcasecmp(address.host, "localhost") == 0;
    redirect->servers[0] =
        serve(redirect, is_name ? "127.0.0.1" : address.host, &address.port, &cause);
    if (!redirect->servers[0])
        print_problem("warning: %s; the browser cannot call back, so paste its address",
                      cause.message);
    else if (is_name)
        redirect->servers[1] = serve(redirect, "::1", &address.port, &cause);
    AUTO_FREE char *authority = address_format(&address);
    redirect->uri = xasprintf("http://%s" CALLBACK_PATH, authority);
    return redirect;
}

const char *redirect_uri(const struct redirect *redirect) {
    return redirect->uri;
}

void redirect_close(struct redirect *redirect, const struct error *failure) {
    AUTO_FREE char *page = failure
                               ? xasprintf("orch login has failed: %s\n", failure->message)
                               : xstrdup("You are signed in to orch, and can close this page.\n");
    if (redirect->browser)
        http_respond(TAKE(redirect->browser), failure ? HTTP_STATUS_FORBIDDEN : HTTP_STATUS_OK,
                     PLAIN_TEXT, span_of_text(page));
    for (size_t i = 0; i < ARRAY_SIZE(redirect->servers); i++)
        if (redirect->servers[i])
            http_server_stop(redirect->servers[i]);
    loop_step(); /* sends the page */
    budget_deinit(&redirect->connections);
    buf_clear(&redirect->pasted);
    free(redirect->uri);
    free(redirect);
}
