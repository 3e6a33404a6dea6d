/* The pipes or the terminal of a command: the half of a process source that carries bytes. Its
 * owner adds the other half: starting the command, signalling it and learning how it ended.
 * SIGPIPE must be ignored. */
#pragma once

#include "base/loop.h"
#include "home/source.h"

struct process_io_events {
    /* Optional: the command has written something, which shows that it has started. */
    void (*on_output)(struct source *source);
    /* All output has been delivered and closed. The owner now gives the source's last event. */
    void (*on_drained)(struct source *source);
};

enum process_io_state {
    PROCESS_IO_OPEN,
    PROCESS_IO_DRAINING,   /* the command has ended, and some of its output may be unread */
    PROCESS_IO_COLLECTING, /* and only what is already in the kernel is still read */
    PROCESS_IO_CLOSED,
};

/* Our end of stdin, stdout or stderr. */
struct stdio_end {
    struct process_io *io;
    int fd;
    bool grown;  /* the pipe has been enlarged */
    size_t left; /* how much more may be read; it is limited some time after the command's end */
    struct watch watch;
};

/* Set `source.ops` and `events`; zero the rest. Release its memory with free_later. */
struct process_io {
    struct source source;
    const struct process_io_events *events;
    enum process_io_state state;
    struct stdio_end ends[STDIO_COUNT];
    /* Held while the command lives, so that a terminal that it closes and reopens does not end. */
    int terminal_peer;
    struct timer output_wait;
    bool tty, paused, input_blocked;
};

/* Opens pipes, or a terminal in the /dev/pts that `terminals` names (-1 for the host's). The caller
 * closes `io` and the descriptors put in `child_fds`, even after a failure. */
MUST_USE int process_io_open(struct process_io *io, const struct exec_spec *spec, int terminals,
                             int child_fds[STDIO_COUNT], struct error *err);
/* Begins to deliver output. */
void process_io_start(struct process_io *io);
/* The command has ended. Only from the loop, because it may give the source's events. */
void process_io_drain(struct process_io *io);
/* Safe twice. No event follows. */
void process_io_close(struct process_io *io);
/* A guess from the descriptors alone, for when nobody reports the command's exit. */
bool process_io_seems_exited(const struct process_io *io);

/* For the owner's source_ops. */
size_t process_io_write(struct source *source, struct span data);
void process_io_end_input(struct source *source);
void process_io_pause(struct source *source, bool paused);
void process_io_resize(struct source *source, uint16_t rows, uint16_t columns);
