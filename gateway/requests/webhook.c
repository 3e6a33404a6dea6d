#include "gateway/requests/webhook.h"

#include <utlist.h>

#include "base/id.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/quota.h"
#include "base/text.h"
#include "http/fetch.h"

#define MAX_QUEUED 256
#define MAX_ATTEMPTS 4
#define FIRST_PAUSE_MS 1000
#define PAUSE_FACTOR 4

struct message {
    char *body, *label;
    struct charge charge;
    struct message *prev, *next;
};

struct webhook {
    const char *url;
    struct quota room;
    struct message *queue;
    /* Of the first in the queue: */
    int attempts;
    uint64_t pause_ms;
    struct fetch *fetch;
    struct timer pause;
};

static void drop_first(struct webhook *webhook) {
    AUTO_FREE struct message *message = webhook->queue;
    DL_DELETE(webhook->queue, message);
    charge_release(&message->charge);
    free(message->body);
    free(message->label);
    webhook->attempts = 0;
    webhook->pause_ms = FIRST_PAUSE_MS;
}

/* Some services keep the secret in the host's name, which is all that an error may quote. */
static char *without_host(const char *text, const char *url) {
    const char *start = strstr(url, "//") + strlen("//");
    const char *at = memrchr(start, '@', strcspn(start, "/?#"));
    start = at ? at + 1 : start;
    bool is_ipv6 = *start == '[';
    AUTO_FREE char *host =
        xstrndup(start + is_ipv6, strcspn(start + is_ipv6, is_ipv6 ? "]" : ":/?#"));
    AUTO_BUF struct buf shown = {0};
    for (const char *found; *host && (found = strcasestr(text, host)); text = found + strlen(host))
        buf_printf(&shown, "%.*sHOST", (int)(found - text), text);
    return xasprintf("%s%s", buf_text(&shown), text);
}

static void send_first(void *ctx);

static void on_fetched(void *ctx, const struct fetch_reply *reply, const struct error *err) {
    struct webhook *webhook = ctx;
    webhook->fetch = NULL;
    bool may_pass = err || reply->status == ERR_FULL || reply->status >= ERR_FAILED;
    if (may_pass && webhook->attempts < MAX_ATTEMPTS) {
        timer_start(&webhook->pause, random_jitter(webhook->pause_ms), send_first, webhook);
        webhook->pause_ms *= PAUSE_FACTOR;
        return;
    }
    if (err || reply->status / 100 != 2) {
        AUTO_FREE char *cause = err ? without_host(err->message, webhook->url)
                                    : xasprintf("it answered with HTTP status %d", reply->status);
        log_warn("the webhook did not get %s: %s", webhook->queue->label, cause);
    }
    drop_first(webhook);
    if (webhook->queue)
        send_first(webhook);
}

static void send_first(void *ctx) {
    static const char *const headers[] = {"Content-Type: application/json", NULL};
    struct webhook *webhook = ctx;
    webhook->attempts++;
    webhook->fetch =
        fetch_start(&(struct fetch_request){webhook->url, .headers = headers,
                                            .body = span_of_text(webhook->queue->body)},
                    on_fetched, webhook);
}

void webhook_post(struct webhook *webhook, const json_t *json, const char *label,
                  const char *account) {
    struct error err;
    if (quota_check(&webhook->room, account, 1, &err) < 0) {
        log_warn("the webhook did not get %s: too many messages wait for it", label);
        return;
    }
    struct message *message = NEW(struct message);
    *message = (struct message){json_dumps(json, JSON_COMPACT), .label = xstrdup(label)};
    charge_set(&message->charge, &webhook->room, account, 1);
    DL_APPEND(webhook->queue, message);
    if (webhook->queue == message)
        timer_start(&webhook->pause, 0, send_first, webhook);
}

struct webhook *webhook_new(const char *url) {
    struct webhook *webhook = NEW(struct webhook);
    *webhook = (struct webhook){
        url, {"queue for the webhook", .capacity = MAX_QUEUED}, .pause_ms = FIRST_PAUSE_MS};
    return webhook;
}

void webhook_free(struct webhook *webhook) {
    if (!webhook)
        return;
    fetch_cancel(webhook->fetch);
    timer_stop(&webhook->pause);
    while (webhook->queue) {
        log_warn("the webhook may not have got %s: the server is shutting down",
                 webhook->queue->label);
        drop_first(webhook);
    }
    quota_deinit(&webhook->room);
    free(webhook);
}
