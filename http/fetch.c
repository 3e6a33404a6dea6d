#include "http/fetch.h"

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>
#include <pthread.h>

#include "base/file.h"
#include "base/library.h"
#include "base/loop.h"
#include "base/text.h"
#include "base/vec.h"
#include "net/address.h"

#define LIBRARY_NAME "libcurl.so.4"
#define CANCEL_CHECK_MS 100
#define MAX_REDIRECTS 10L
#define CONNECT_SECONDS 30L
#define STALL_SECONDS 300L

#define CURL_FUNCTIONS(X)                                                                          \
    X(easy_cleanup)                                                                                \
    X(easy_getinfo)                                                                                \
    X(easy_init)                                                                                   \
    X(easy_perform)                                                                                \
    X(easy_setopt)                                                                                 \
    X(easy_strerror)                                                                               \
    X(global_init)                                                                                 \
    X(multi_add_handle)                                                                            \
    X(multi_cleanup)                                                                               \
    X(multi_info_read)                                                                             \
    X(multi_init)                                                                                  \
    X(multi_perform)                                                                               \
    X(multi_poll)                                                                                  \
    X(multi_remove_handle)                                                                         \
    X(multi_setopt)                                                                                \
    X(multi_socket_action)                                                                         \
    X(slist_append)                                                                                \
    X(slist_free_all)

static struct {
#define MEMBER(name) __typeof__(curl_##name) *(name);
    CURL_FUNCTIONS(MEMBER)
#undef MEMBER
} curl;

static struct {
    atomic_bool is_loaded;
    struct error failure; /* of the last try */
    bool is_loading;      /* on another thread, which owns `failure` */
    struct vec waiting;   /* fetches */
} library;

struct socket_watch {
    struct fetch *fetch;
    int fd;
    struct watch watch;
};

struct fetch {
    char *url, *method, *ca_pem;
    struct strings headers;
    struct buf body, reply;
    uint64_t timeout_ms;
    size_t max_reply_bytes;
    fetched_fn *done;
    void *ctx;

    /* Each has a multi handle of its own, so that no connection or trust is shared. */
    CURLM *multi;
    CURL *easy;
    struct curl_slist *header_list;
    struct vec sockets;
    struct timer timer;
    char failure[CURL_ERROR_SIZE];
};

static void socket_watch_free(struct socket_watch *socket) {
    watch_stop(&socket->watch);
    vec_remove(&socket->fetch->sockets, socket);
    free_later(socket);
}

static void fetch_free(struct fetch *fetch) {
    strings_clear(&fetch->headers);
    buf_clear(&fetch->body);
    buf_clear(&fetch->reply);
    free(fetch->url);
    free(fetch->method);
    free(fetch->ca_pem);
    free(fetch);
}

void fetch_cancel(struct fetch *fetch) {
    if (!fetch)
        return;
    while (fetch->sockets.count)
        socket_watch_free(fetch->sockets.items[0]);
    if (fetch->easy) {
        curl.multi_remove_handle(fetch->multi, fetch->easy);
        curl.easy_cleanup(fetch->easy);
        curl.multi_cleanup(fetch->multi);
        curl.slist_free_all(fetch->header_list);
    }
    vec_remove(&library.waiting, fetch);
    vec_clear(&fetch->sockets);
    timer_stop(&fetch->timer);
    fetch_free(fetch);
}

static void finish(struct fetch *fetch, int status, const struct error *err) {
    fetched_fn *done = fetch->done;
    void *ctx = fetch->ctx;
    AUTO_BUF struct buf body = fetch->reply;
    fetch->reply = (struct buf){0};
    fetch_cancel(fetch);
    done(ctx, err ? NULL : &(struct fetch_reply){status, buf_span(&body)}, err);
}

static int explain(const struct fetch *fetch, CURLcode code, struct error *err) {
    if (code == CURLE_WRITE_ERROR)
        return error_set(err, ERR_PROTOCOL, "the reply is longer than %zu bytes",
                         fetch->max_reply_bytes);
    return error_set(err, ERR_UNAVAILABLE, "%s",
                     *fetch->failure ? fetch->failure : curl.easy_strerror(code));
}

static void fail(struct fetch *fetch, CURLcode code) {
    struct error err;
    explain(fetch, code, &err);
    finish(fetch, 0, &err);
}

static void drive(struct fetch *fetch, int fd, int events) {
    int count;
    long status = 0;
    if (curl.multi_socket_action(fetch->multi, fd, events, &count) != CURLM_OK) {
        fail(fetch, CURLE_ABORTED_BY_CALLBACK);
        return;
    }
    const CURLMsg *end = curl.multi_info_read(fetch->multi, &count);
    if (!end)
        return;
    curl.easy_getinfo(fetch->easy, CURLINFO_RESPONSE_CODE, &status);
    if (end->data.result == CURLE_OK)
        finish(fetch, (int)status, NULL);
    else
        fail(fetch, end->data.result);
}

static void on_timer(void *fetch) {
    drive(fetch, CURL_SOCKET_TIMEOUT, 0);
}

static void on_ready(void *ctx, int events) {
    const struct socket_watch *socket = ctx;
    drive(socket->fetch, socket->fd,
          (events & WATCH_READ ? CURL_CSELECT_IN : 0) |
              (events & WATCH_WRITE ? CURL_CSELECT_OUT : 0) |
              (events & WATCH_ERROR ? CURL_CSELECT_ERR : 0));
}

/* What libcurl calls. */

static int set_timer(CURLM *multi, long delay_ms, void *ctx) {
    struct fetch *fetch = ctx;
    /* The loop's clock may be behind libcurl's, which does not ask again after an early call. */
    uv_update_time(uv_default_loop());
    if (delay_ms < 0)
        timer_stop(&fetch->timer);
    else
        timer_start(&fetch->timer, delay_ms ? (uint64_t)delay_ms + 2 : 0, on_timer, fetch);
    return 0;
}

static int set_watch(CURL *easy, curl_socket_t fd, int wanted, void *ctx, void *unused) {
    struct fetch *fetch = ctx;
    struct socket_watch *socket = NULL;
    VEC_EACH (struct socket_watch, each, &fetch->sockets)
        if (each->fd == fd)
            socket = each;
    if (wanted == CURL_POLL_REMOVE) {
        if (socket)
            socket_watch_free(socket);
        return 0;
    }
    if (!socket) {
        socket = NEW(struct socket_watch);
        *socket = (struct socket_watch){fetch, .fd = fd};
        vec_push(&fetch->sockets, socket);
        if (!watch_start(&socket->watch, fd, on_ready, socket))
            return -1;
    }
    watch_set(&socket->watch, (wanted & CURL_POLL_IN ? WATCH_READ : 0) |
                                  (wanted & CURL_POLL_OUT ? WATCH_WRITE : 0));
    return 0;
}

static size_t take_reply(char *data, size_t size, size_t len, void *ctx) {
    struct fetch *fetch = ctx;
    if (len > fetch->max_reply_bytes - fetch->reply.len)
        return CURL_WRITEFUNC_ERROR;
    buf_append(&fetch->reply, span_of(data, len));
    return len;
}

/* Starting. */

#define SET(option, value) (curl.easy_setopt(fetch->easy, CURLOPT_##option, (value)) == CURLE_OK)

static bool set_trust(struct fetch *fetch) {
    if (*fetch->ca_pem) {
        struct curl_blob pem = {fetch->ca_pem, strlen(fetch->ca_pem), CURL_BLOB_COPY};
        return SET(CAINFO, NULL) && SET(CAPATH, NULL) && SET(CAINFO_BLOB, &pem);
    }
    /* From the system's folder one certificate is read. Parsing its bundle would stall the loop. */
    char *folder = NULL;
    curl.easy_getinfo(fetch->easy, CURLINFO_CAPATH, &folder);
    return !folder || SET(CAINFO, NULL);
}

static bool set_options(struct fetch *fetch) {
    VEC_EACH (char, header, &fetch->headers) {
        struct curl_slist *longer =
            strpbrk(header, "\r\n") ? NULL : curl.slist_append(fetch->header_list, header);
        if (!longer)
            return false;
        fetch->header_list = longer;
    }
    if (fetch->body.len && !(SET(POSTFIELDSIZE, (long)fetch->body.len) &&
                             SET(POSTFIELDS, buf_span(&fetch->body).data)))
        return false;
    /* Without QUICK_EXIT, ending a fetch waits for the thread that looks up its host. */
    return SET(URL, fetch->url) && SET(PROTOCOLS_STR, "http,https") &&
           SET(CUSTOMREQUEST, fetch->method) && SET(HTTPHEADER, fetch->header_list) &&
           SET(USERAGENT, "orch/" ORCH_VERSION) && SET(TIMEOUT_MS, (long)fetch->timeout_ms) &&
           SET(SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2) && SET(NOSIGNAL, 1L) &&
           SET(QUICK_EXIT, 1L) && SET(ERRORBUFFER, fetch->failure) &&
           SET(WRITEFUNCTION, take_reply) && SET(WRITEDATA, fetch) && set_trust(fetch);
}

static void begin(void *ctx) {
    struct fetch *fetch = ctx;
    fetch->easy = curl.easy_init();
    fetch->multi = fetch->easy ? curl.multi_init() : NULL;
    if (!fetch->multi || !set_options(fetch)) {
        fail(fetch, fetch->multi ? CURLE_BAD_FUNCTION_ARGUMENT : CURLE_FAILED_INIT);
        return;
    }
    curl.multi_setopt(fetch->multi, CURLMOPT_SOCKETFUNCTION, set_watch);
    curl.multi_setopt(fetch->multi, CURLMOPT_SOCKETDATA, fetch);
    curl.multi_setopt(fetch->multi, CURLMOPT_TIMERFUNCTION, set_timer);
    curl.multi_setopt(fetch->multi, CURLMOPT_TIMERDATA, fetch);
    if (curl.multi_add_handle(fetch->multi, fetch->easy) != CURLM_OK)
        fail(fetch, CURLE_FAILED_INIT);
}

/* Not on the loop: libcurl brings some thirty libraries with it. */
static void load_once(struct error *err) {
#define ROW(name) {"curl_" #name, (void **)&curl.name},
    static const struct library_function functions[] = {CURL_FUNCTIONS(ROW)};
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    if (!library.is_loaded && library_load(LIBRARY_NAME, functions, ARRAY_SIZE(functions),
                                           "libcurl is needed", err) == 0) {
        if (curl.global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
            error_set(err, ERR_FAILED, "libcurl did not start");
        else
            library.is_loaded = true;
    }
    pthread_mutex_unlock(&lock);
}

static void load(void *unused) {
    load_once(&library.failure);
}

static void on_loaded(void *unused) {
    /* It still counts as loading, so a fetch that a callback starts is served here too. */
    while (library.waiting.count) {
        struct fetch *fetch = library.waiting.items[0];
        vec_remove(&library.waiting, fetch);
        if (library.is_loaded)
            begin(fetch);
        else
            finish(fetch, 0, &library.failure);
    }
    vec_clear(&library.waiting);
    library.is_loading = false;
}

static struct fetch *fetch_new(const struct fetch_request *request, fetched_fn *done, void *ctx) {
    struct fetch *fetch = NEW(struct fetch);
    *fetch = (struct fetch){
        .url = xstrdup(request->url),
        .method = request->method ? xstrdup(request->method) : NULL,
        .ca_pem = xstrdup(request->ca_pem ? request->ca_pem : ""),
        .timeout_ms = request->timeout_ms ? request->timeout_ms : FETCH_DEFAULT_TIMEOUT_MS,
        .max_reply_bytes =
            request->max_reply_bytes ? request->max_reply_bytes : FETCH_DEFAULT_REPLY_BYTES,
        .done = done,
        .ctx = ctx,
    };
    if (request->body.len)
        buf_append(&fetch->body, request->body);
    for (const char *const *header = request->headers; header && *header; header++)
        strings_add(&fetch->headers, *header);
    return fetch;
}

struct fetch *fetch_start(const struct fetch_request *request, fetched_fn *done, void *ctx) {
    struct fetch *fetch = fetch_new(request, done, ctx);
    /* Not in a signed request: libcurl 7.88 would sign this header, and then not send it. */
    strings_add(&fetch->headers, "Expect:");
    if (!library.is_loading && library.is_loaded) {
        timer_start(&fetch->timer, 0, begin, fetch);
        return fetch;
    }
    vec_push(&library.waiting, fetch);
    if (!library.is_loading) {
        library.is_loading = true;
        loop_work(load, on_loaded, NULL);
    }
    return fetch;
}

/* On a thread of its own. */

static CURLcode perform(const struct fetcher *fetcher, struct fetch *fetch) {
    CURLM *multi = fetcher->connections;
    if (curl.multi_add_handle(multi, fetch->easy) != CURLM_OK)
        return CURLE_FAILED_INIT;
    const CURLMsg *end = NULL;
    for (int count; !*fetcher->is_cancelled && curl.multi_perform(multi, &count) == CURLM_OK &&
                    !(end = curl.multi_info_read(multi, &count));)
        curl.multi_poll(multi, NULL, 0, CANCEL_CHECK_MS, NULL);
    CURLcode code = end ? end->data.result : CURLE_ABORTED_BY_CALLBACK;
    curl.multi_remove_handle(multi, fetch->easy);
    return code;
}

int fetcher_run(struct fetcher *fetcher, const struct fetch_request *request,
                const struct fetch_signature *signature, struct buf *reply, struct error *err) {
    load_once(err);
    if (!library.is_loaded)
        return -1;
    fetcher->connections = fetcher->connections ?: curl.multi_init();
    struct fetch *fetch = fetch_new(request, NULL, NULL);
    CURLcode code = CURLE_FAILED_INIT;
    if (fetcher->connections && (fetch->easy = curl.easy_init()))
        code = set_options(fetch) && SET(AWS_SIGV4, signature->scope) &&
                       SET(USERNAME, signature->access_key) && SET(PASSWORD, signature->secret_key)
                   ? perform(fetcher, fetch)
                   : CURLE_BAD_FUNCTION_ARGUMENT;
    long status = 0;
    if (code == CURLE_OK) {
        curl.easy_getinfo(fetch->easy, CURLINFO_RESPONSE_CODE, &status);
        buf_append(reply, buf_span(&fetch->reply));
    } else {
        status = explain(fetch, code, err);
    }
    curl.easy_cleanup(fetch->easy);
    curl.slist_free_all(fetch->header_list);
    fetch_free(fetch);
    return (int)status;
}

void fetcher_deinit(struct fetcher *fetcher) {
    if (fetcher->connections)
        curl.multi_cleanup(TAKE(fetcher->connections));
}

/* In a process of its own. */

struct sink {
    int fd;
    size_t room;
    struct error err; /* has no code until a write fails */
    bool has_refused_address;
};

static size_t take_download(char *data, size_t size, size_t len, void *ctx) {
    struct sink *sink = ctx;
    if (len > sink->room || fd_write_all(sink->fd, span_of(data, len), &sink->err) < 0)
        return CURL_WRITEFUNC_ERROR;
    sink->room -= len;
    return len;
}

/* libcurl calls this for each address that it tries, so names and redirects are covered. */
static curl_socket_t open_socket(void *ctx, curlsocktype purpose, struct curl_sockaddr *peer) {
    struct sink *sink = ctx;
    struct sockaddr_storage address = {0};
    /* The address is longer than the member that declares it. */
    memcpy(&address, (const char *)peer + offsetof(struct curl_sockaddr, addr),
           MIN(peer->addrlen, sizeof(address)));
    if (!address_is_link_local(&address))
        return socket(peer->family, peer->socktype | SOCK_CLOEXEC, peer->protocol);
    sink->has_refused_address = true;
    return CURL_SOCKET_BAD;
}

static bool set_download_options(struct fetch *fetch, bool is_insecure, struct sink *sink) {
    return SET(WRITEFUNCTION, take_download) && SET(WRITEDATA, sink) && SET(FAILONERROR, 1L) &&
           SET(OPENSOCKETFUNCTION, open_socket) && SET(OPENSOCKETDATA, sink) &&
           SET(MAXFILESIZE_LARGE, (curl_off_t)sink->room) && SET(FOLLOWLOCATION, 1L) &&
           SET(MAXREDIRS, MAX_REDIRECTS) && SET(REDIR_PROTOCOLS_STR, "http,https") &&
           SET(CONNECTTIMEOUT, CONNECT_SECONDS) && SET(LOW_SPEED_LIMIT, 1L) &&
           SET(LOW_SPEED_TIME, STALL_SECONDS) && SET(SSL_VERIFYPEER, is_insecure ? 0L : 1L) &&
           SET(SSL_VERIFYHOST, is_insecure ? 0L : 2L);
}

int fetch_download(const struct fetch_request *request, bool is_insecure, int fd,
                   struct error *err) {
    load_once(err);
    if (!library.is_loaded)
        return -1;
    struct fetch *fetch = fetch_new(request, NULL, NULL);
    struct sink sink = {fd, .room = fetch->max_reply_bytes};
    CURLcode code = CURLE_FAILED_INIT;
    long status = 0;
    if ((fetch->easy = curl.easy_init()) && set_options(fetch) &&
        set_download_options(fetch, is_insecure, &sink)) {
        code = curl.easy_perform(fetch->easy);
        curl.easy_getinfo(fetch->easy, CURLINFO_RESPONSE_CODE, &status);
    }
    int result = 0;
    if (sink.err.code)
        result = error_set(err, ERR_FAILED, "%s", sink.err.message);
    else if (code == CURLE_HTTP_RETURNED_ERROR || (code == CURLE_OK && status / 100 != 2))
        result = error_set(err, ERR_UNAVAILABLE, "the server answered with status %ld", status);
    else if (code == CURLE_UNSUPPORTED_PROTOCOL && status / 100 == 3)
        result = error_set(err, ERR_PROTOCOL, "a redirect leaves HTTP and HTTPS");
    else if (code == CURLE_COULDNT_CONNECT && sink.has_refused_address)
        result = error_set(
            err, ERR_DENIED,
            "a link-local address is refused, because clouds serve the host's credentials there");
    else if (code == CURLE_URL_MALFORMAT) /* libcurl's own text may quote it */
        result = error_set(err, ERR_INVALID, "the URL is malformed");
    else if (code != CURLE_OK)
        result = explain(fetch, code == CURLE_FILESIZE_EXCEEDED ? CURLE_WRITE_ERROR : code, err);
    curl.easy_cleanup(fetch->easy);
    curl.slist_free_all(fetch->header_list);
    fetch_free(fetch);
    return result;
}
