/* What a session drives: a process, or anything else that takes input, gives output and ends. */
#pragma once

#include "base/buf.h"
#include "model/exec/exec.h"

enum stream_id {
    STREAM_STDIN,
    STREAM_STDOUT,
    STREAM_STDERR
};

#define STDIO_COUNT 3

/* Called from the loop, never from inside an operation. Any of them may close the source. */
struct source_events {
    void (*on_output)(void *ctx, enum stream_id stream, struct span data);
    void (*on_output_end)(void *ctx, enum stream_id stream);
    /* After a write that was not taken whole. */
    void (*on_writable)(void *ctx);
    /* One of these two is the last event, and follows all output. */
    void (*on_exit)(void *ctx, struct exit_status status);
    void (*on_failure)(void *ctx, const struct error *err);
};

/* Embedded in its implementation. The owner sets `events` and `ctx` before it returns to the loop,
 * and may use every operation at once. */
struct source {
    const struct source_ops *ops;
    const struct terminal_ops *terminal; /* NULL unless it has a terminal, and can see its modes */
    const struct source_events *events;
    void *ctx;
    size_t read_limit; /* if not 0, the owner asks for no more than this in one output event */
};

#define SIGNAL_KEY_COUNT 3

/* What a terminal makes of keys just now. A key that is turned off is 0. */
struct terminal_keys {
    uint8_t signals[SIGNAL_KEY_COUNT];
    uint8_t quote; /* makes the next key an ordinary one */
    bool discards; /* a signal key discards the input before it */
};

struct terminal_ops {
    /* False if no key is a signal. */
    bool (*read_keys)(struct source *source, struct terminal_keys *keys);
    /* Gives a signal key its effect at once, however much input is unread. */
    void (*press)(struct source *source, uint8_t key);
};

struct source_ops {
    /* Returns how many bytes were accepted. Input that nothing will ever read is accepted and
     * dropped. */
    size_t (*write)(struct source *source, struct span data);
    void (*end_input)(struct source *source);
    /* Stops output, except for a bounded rest. */
    void (*pause)(struct source *source, bool paused);
    void (*resize)(struct source *source, uint16_t rows, uint16_t columns);
    /* NULL if the source takes no signals. */
    void (*signal)(struct source *source, int number);
    /* Ends the command as a closed terminal does. The exit is still reported. */
    void (*hang_up)(struct source *source);
    /* Hangs up whatever is left and releases the source. No event follows. */
    void (*close)(struct source *source);
};
