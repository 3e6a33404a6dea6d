/* The calling end of a session: the offsets of both directions, and resuming when the connection
 * is lost. */
#pragma once

#include "cli/core/api.h"
#include "home/frame.h"

/* Called from the loop. Only on_finished may free the caller. */
struct caller_events {
    /* Input can be written, now or again. */
    void (*on_writable)(void *ctx);
    /* With the started frame's fields; again after each resume. */
    void (*on_started)(void *ctx, const json_t *fields);
    /* A data or end frame. Returns how many of its units it took; see caller_retry. */
    size_t (*on_output)(void *ctx, const struct frame *frame);
    /* The last event, after all output that arrived: the command's status, or an error. */
    void (*on_finished)(void *ctx, int status, const struct error *err);
    /* Optional: news for the user, safe to print. */
    void (*on_notice)(void *ctx, const char *text);
    /* What is not guaranteed for this session, safe to print. It must reach the user even in a
     * script, so without this event it is printed on stderr. */
    void (*on_caveat)(void *ctx, const char *text);
};

/* Of every command that starts a session or attaches to one; the second only for a start. */
// clang-format off
#define REASON_FLAG {"reason", FLAG_STRING, "TEXT", "Why, for the audit log."}
#define CALLER_FLAGS \
    REASON_FLAG,     \
    {"allow-restart", FLAG_BOOL, NULL, "Go on even if Nomad will then restart the task."}
#define TOOLBOX_FLAG \
    {"toolbox", FLAG_BOOL, NULL, "Bring busybox's shell and tools, for a task that has none."}
// clang-format on
/* Sets the start frame's fields for CALLER_FLAGS. */
void caller_read_flags(const struct invocation *invocation, json_t *start);
void caller_read_toolbox_flag(const struct invocation *invocation, json_t *start);

#define CALLER_DETACHED (-2) /* in place of a status */

/* `start` holds the start frame's fields; with a "SessionID" it attaches to that session. `api`
 * must outlive the caller. */
struct caller *caller_start(const struct api *api, const json_t *start, bool may_resume,
                            const struct caller_events *events, void *ctx);
void caller_free(struct caller *caller);
const char *caller_session_id(const struct caller *caller);
/* The signal that ended the command, or 0. */
int caller_exit_signal(const struct caller *caller);
/* After an exit that the command did not choose: why it came, fit for a terminal. Otherwise NULL.
 */
const char *caller_exit_cause(const struct caller *caller);

/* How much input may be written now. */
size_t caller_input_window(const struct caller *caller);
/* The same for a keyboard. It is read on while the command reads nothing, so that a Ctrl-C behind a
 * long paste is seen. */
size_t caller_typing_window(const struct caller *caller);
void caller_write(struct caller *caller, struct span data);
void caller_end_input(struct caller *caller);
/* A resize, signal, hang-up or detach. False if there is no command to take it just now. A hang-up
 * or a detach is still sent after a resume. */
bool caller_control(struct caller *caller, const struct frame *frame);
/* Output can be taken again. */
void caller_retry(struct caller *caller);
