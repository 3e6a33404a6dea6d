#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/portable.h"
#include "base/text.h"
#include "cli/core/commands.h"
#include "cli/core/output.h"
#include "cli/session/cast_reader.h"
#include "cli/terminal/terminal.h"
#include "gateway/audit/recording/cast.h"

#define MIN_SPEED 0.01
#define MAX_SPEED 1000000.0
#define MAX_PAUSE_MS 1e12
#define MAX_WARNINGS 100
#define CONTROL_C 3
#define CONTROL_Z 26

static const int quitting_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};

struct player {
    double speed, idle_limit_ms;
    struct stdio_file files[3];
    struct terminal terminal;
    struct signal_watch signals[ARRAY_SIZE(quitting_signals)];
    struct timer timer;
    bool is_waiting, is_paused, has_quit, has_unverified;
    bool is_cut[DIRECTION_COUNT];
    bool is_mid_line; /* the output has left a line unfinished */
    int status;
    double seconds;  /* of the last output */
    double delay_ms; /* until the next; below 0 when it is late */
    struct strings warnings;
};

/* Stops the loop only for wait_for_event: an API request runs the loop too, and must finish. */
static void wake(void *ctx) {
    if (((struct player *)ctx)->is_waiting)
        loop_stop();
}

static void wait_for_event(struct player *player) {
    player->is_waiting = true;
    loop_run();
    player->is_waiting = false;
}

static void quit(struct player *player, int status) {
    player->has_quit = true;
    player->status = status;
    wake(player);
}

static void on_signal(void *ctx, int number) {
    quit(ctx, 128 + number);
}

static void on_keys(void *ctx, int events) {
    struct player *player = ctx;
    char keys[64];
    if (!terminal_may_read(&player->terminal)) {
        watch_set(&player->files[STDIN_FILENO].watch, 0);
        return;
    }
    ssize_t got = stdio_read(&player->files[STDIN_FILENO], keys, sizeof(keys));
    if (!got || (got < 0 && errno != EAGAIN && errno != EINTR))
        on_signal(player, SIGHUP);
    for (ssize_t i = 0; i < got; i++) {
        if (keys[i] == ' ')
            player->is_paused = !player->is_paused;
        else if (keys[i] == CONTROL_Z)
            terminal_suspend();
        else if (keys[i] == 'q' || keys[i] == CONTROL_C)
            quit(player, keys[i] == 'q' ? 0 : 128 + SIGINT);
    }
    wake(player);
}

static void listen_for_keys(void *ctx) {
    struct player *player = ctx;
    if (player->terminal.wants_raw)
        watch_set(&player->files[STDIN_FILENO].watch, WATCH_READ);
}

static void on_writable(void *ctx, int events) {
    wake(ctx);
}

static void wait_until_due(struct player *player, double seconds) {
    if (seconds > player->seconds) {
        player->delay_ms +=
            MIN((seconds - player->seconds) * 1000, player->idle_limit_ms) / player->speed;
        player->seconds = seconds;
    }
    loop_step(); /* keys count even when nothing is waited for */
    while (!player->has_quit && (player->is_paused || player->delay_ms >= 1)) {
        bool was_paused = player->is_paused;
        uint64_t before_ms = loop_now_ms();
        if (!was_paused)
            timer_start(&player->timer, (uint64_t)player->delay_ms, wake, player);
        wait_for_event(player);
        timer_stop(&player->timer);
        if (!was_paused)
            player->delay_ms -= (double)(loop_now_ms() - before_ms);
    }
}

static int show(struct player *player, int fd, struct span text, struct error *err) {
    struct stdio_file *output = &player->files[fd];
    while (text.len && !player->has_quit) {
        ssize_t written = terminal_write(&player->terminal, fd, text);
        if (written >= 0) {
            span_take(&text, (size_t)written);
        } else if (errno == EPIPE) {
            on_signal(player, SIGPIPE);
        } else if (errno == EAGAIN) {
            watch_set(&output->watch, WATCH_WRITE);
            wait_for_event(player);
            watch_set(&output->watch, 0);
        } else {
            return error_errno(err, "write to standard %s",
                               fd == STDOUT_FILENO ? "output" : "error");
        }
    }
    return 0;
}

/* Nothing echoes a pipe's input. It is escaped, so that it cannot wipe itself off the screen. */
static int show_input(struct player *player, struct span text, struct error *err) {
    AUTO_BUF struct buf lines = {0};
    buf_printf(&lines, "%s", player->is_mid_line ? "\n" : "");
    player->is_mid_line = false;
    for (bool starts_line = true; text.len;) {
        /* The text has a NUL after it, and may have more inside. */
        struct span part = span_take(&text, strcspn((const char *)text.data, "\n"));
        struct span end = span_take(&text, 1);
        AUTO_FREE char *raw = xstrndup((const char *)part.data, part.len);
        AUTO_FREE char *safe = text_printable(raw);
        bool is_nul = end.len && !*end.data;
        buf_printf(&lines, "%s%s%s", starts_line ? "< " : "", safe, is_nul ? "\\x00" : "");
        starts_line = !is_nul || !text.len;
        buf_printf(&lines, "%s", starts_line ? "\n" : "");
    }
    return show(player, STDERR_FILENO, buf_span(&lines), err);
}

/* On a line of its own. A file's label may hold anything. */
static int show_mark(struct player *player, const char *label, struct error *err) {
    AUTO_FREE char *safe = text_printable(label);
    const char *line_end = isatty(STDERR_FILENO) ? "\r\n" : "\n";
    AUTO_FREE char *line =
        xasprintf("%s[%s]%s", player->is_mid_line ? line_end : "", safe, line_end);
    player->is_mid_line = false;
    return show(player, STDERR_FILENO, span_of_text(line), err);
}

static void note_marker(struct player *player, const char *label) {
    if (text_after(label, CAST_MISSING) && player->warnings.count < MAX_WARNINGS)
        strings_add(&player->warnings, label);
    player->has_unverified |= text_equal(label, CAST_UNVERIFIED);
    player->is_cut[DIRECTION_IN] |= text_equal(label, CAST_INPUT_CUT);
    player->is_cut[DIRECTION_OUT] |= text_equal(label, CAST_OUTPUT_CUT);
}

static int play_events(struct player *player, struct cast_reader *reader, struct error *err) {
    struct cast_event event;
    while (!player->has_quit) {
        int more = cast_reader_next(reader, &event, err);
        if (more <= 0)
            return more;
        const char *label = text_equal(event.code, "m") ? (const char *)event.text.data : "";
        note_marker(player, label);
        if (cast_is_guest_mark(label)) {
            wait_until_due(player, event.seconds);
            if (show_mark(player, label, err) < 0)
                return -1;
        }
        bool is_input = reader->is_of_pipe && text_equal(event.code, "i");
        if (!is_input && !text_equal(event.code, "o"))
            continue;
        wait_until_due(player, event.seconds);
        if (!is_input && event.text.len)
            player->is_mid_line = event.text.data[event.text.len - 1] != '\n';
        if ((is_input ? show_input(player, event.text, err)
                      : show(player, STDOUT_FILENO, event.text, err)) < 0)
            return -1;
    }
    return 0;
}

static void take_terminal(struct player *player, bool is_of_pipe) {
    static watch_fn *const ready[] = {on_keys, on_writable, on_writable};
    for (size_t i = 0; i < ARRAY_SIZE(quitting_signals); i++)
        signal_watch_start(&player->signals[i], quitting_signals[i], on_signal, player);
    stdio_open(player->files, ready, player);
    player->terminal = (struct terminal){player->files,
                                         REACH_DISPLAY,
                                         .is_second_hand = true,
                                         .adds_returns = is_of_pipe,
                                         .on_foreground = listen_for_keys,
                                         .on_drained = wake,
                                         .ctx = player};
    terminal_open(&player->terminal);
    if (isatty(STDIN_FILENO) && isatty(STDOUT_FILENO))
        terminal_make_raw(&player->terminal);
    listen_for_keys(player);
}

static void restore_terminal(struct player *player) {
    while (!player->has_quit && !terminal_is_drained(&player->terminal))
        wait_for_event(player);
    terminal_close(&player->terminal);
    stdio_close(player->files);
    for (size_t i = 0; i < ARRAY_SIZE(quitting_signals); i++)
        signal_watch_stop(&player->signals[i]);
}

static int read_flags(struct player *player, const struct invocation *invocation,
                      struct error *err) {
    char *end;
    player->speed = strtod(flag_string(invocation, "speed", "1"), &end);
    if (*end || !(player->speed >= MIN_SPEED && player->speed <= MAX_SPEED))
        return error_set(err, ERR_INVALID, "-speed must be a number from %.2f to %.0f", MIN_SPEED,
                         MAX_SPEED);
    player->idle_limit_ms = MAX_PAUSE_MS;
    if (!flag_given(invocation, "idle-limit"))
        return 0;
    int64_t limit_ns;
    if (duration_parse(flag_string(invocation, "idle-limit", ""), &limit_ns, err) < 0)
        return error_wrap(err, "-idle-limit");
    player->idle_limit_ms = (double)limit_ns / (double)MILLISECOND_NS;
    return 0;
}

static int play(const struct api *api, const struct invocation *invocation, struct error *err) {
    struct player player = {0};
    if (read_flags(&player, invocation, err) < 0)
        return -1;
    CLEANUP(cast_reader_deinit) struct cast_reader reader;
    if (cast_reader_init(&reader, api, invocation->args.items[0], err) < 0)
        return -1;
    signal(SIGPIPE, SIG_IGN);
    take_terminal(&player, reader.is_of_pipe);
    int result = play_events(&player, &reader, err);
    restore_terminal(&player);
    VEC_EACH (char, warning, &player.warnings)
        print_problem("%s", warning);
    if (player.is_cut[DIRECTION_IN])
        print_problem(CAST_INPUT_CUT);
    if (player.is_cut[DIRECTION_OUT])
        print_problem(CAST_OUTPUT_CUT);
    if (player.has_unverified)
        print_problem("a part of this recording is unverified: only the task's shim reported it");
    if (!player.status && player.warnings.count)
        player.status = STATUS_INCOMPLETE;
    strings_clear(&player.warnings);
    return result < 0 ? -1 : player.status;
}

const struct command session_play_command = {
    .name = "session play",
    .arguments = "SESSION|FILE",
    .summary = "Replay a session's recording, or an asciicast v2 file.",
    .details = "Space pauses and resumes; q quits. If a part is missing, it is named at the end\n"
               "and the exit status is 2. A pipe's input goes to standard error, after \"< \".\n"
               "So does who joined, left or was typing, in square brackets.\n"
               "\n"
               "  orch session play -speed 2 -idle-limit 1s 5f3a9c1e\n",
    .flags =
        (const struct flag[]){
            {"speed", FLAG_STRING, "FACTOR", "Play this many times as fast. Default: 1."},
            {"idle-limit", FLAG_STRING, "DURATION",
             "Cut longer silences down to this, such as 2s."},
            {0},
        },
    .min_args = 1,
    .max_args = 1,
    .call = play,
};
