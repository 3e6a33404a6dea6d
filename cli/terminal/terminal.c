#include "cli/terminal/terminal.h"

#include <errno.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

/* `fg` sends no signal to a job that is running. */
#define FOREGROUND_CHECK_MS 100
#define GIVE_BACK_MS 1000
#define SLICE_BYTES (4 * KIB)
#define MAX_UNWRITTEN_BYTES (64 * KIB)

static const int fatal_signals[] = {SIGABRT, SIGALRM, SIGBUS,  SIGFPE,    SIGILL,  SIGSEGV,
                                    SIGSYS,  SIGUSR1, SIGUSR2, SIGVTALRM, SIGXCPU, SIGXFSZ};

static struct sigaction earlier_actions[ARRAY_SIZE(fatal_signals)];
static struct terminal *open_terminal;
static struct termios original_modes;
static volatile sig_atomic_t is_raw;

static bool is_behind(int fd) {
    pid_t foreground = tcgetpgrp(fd);
    return foreground > 0 && foreground != getpgrp();
}

static bool is_in_background(const struct terminal *terminal) {
    return (terminal->has_keyboard && is_behind(STDIN_FILENO)) ||
           (terminal->is_terminal && is_behind(terminal->output.fd));
}

static void flush(struct terminal *terminal) {
    struct buf *unwritten = &terminal->unwritten;
    ssize_t len = 0;
    while (unwritten->len && (len = stdio_write(&terminal->output, buf_span(unwritten))) > 0)
        buf_consume(unwritten, (size_t)len);
    if (len < 0 && errno != EAGAIN) {
        terminal->write_errno = errno;
        buf_clear(unwritten);
    }
    if (unwritten->len) /* it stays set, so that on_drained follows whoever writes the rest */
        watch_set(&terminal->output.watch, WATCH_WRITE);
}

static void on_writable(void *ctx, int events) {
    struct terminal *terminal = ctx;
    watch_set(&terminal->output.watch, 0);
    flush(terminal);
    if (!terminal->unwritten.len)
        terminal->on_drained(terminal->ctx);
}

static bool write_patiently(struct stdio_file *file, struct span data) {
    uint64_t deadline_ns = uv_hrtime() + GIVE_BACK_MS * UINT64_C(1000000);
    while (data.len && uv_hrtime() < deadline_ns) {
        ssize_t len = stdio_write(file, data);
        if (len < 0 && errno != EAGAIN)
            return false;
        if (len < 0) /* a terminal may have room long before it says so */
            poll(&(struct pollfd){file->fd, .events = POLLOUT}, 1, GIVE_BACK_MS / 20);
        else
            span_take(&data, (size_t)len);
    }
    return !data.len;
}

/* Also called in a signal's handler, so the caller sees to `unwritten`. */
static void restore(struct terminal *terminal) {
    struct mode_changes changes = {0};
    bool sent_reports = modes_send_reports(&terminal->screen.shown);
    if (terminal->is_terminal)
        screen_undo(&terminal->screen, &changes);
    write_patiently(&terminal->output, span_of(changes.text, changes.len));
    if (is_raw && !is_behind(STDIN_FILENO)) {
        if (sent_reports) /* those that wait would be typed into the shell */
            tcflush(STDIN_FILENO, TCIFLUSH);
        tcsetattr(STDIN_FILENO, TCSANOW, &original_modes);
    }
    is_raw = false;
}

static void give_back(struct terminal *terminal) {
    write_patiently(&terminal->output, buf_span(&terminal->unwritten));
    buf_clear(&terminal->unwritten);
    restore(terminal);
}

static void on_fatal_signal(int number) {
    restore(open_terminal);
    for (size_t i = 0; i < ARRAY_SIZE(fatal_signals); i++)
        sigaction(fatal_signals[i], &earlier_actions[i], NULL);
    raise(number);
}

static void enter_raw_mode(const struct terminal *terminal) {
    if (!is_raw && tcgetattr(STDIN_FILENO, &original_modes) < 0)
        return;
    struct termios modes = original_modes;
    cfmakeraw(&modes);
    if (terminal->adds_returns)
        modes.c_oflag |= OPOST | ONLCR;
    is_raw = true;
    tcsetattr(STDIN_FILENO, TCSANOW, &modes);
}

static void take_back(struct terminal *terminal) {
    struct mode_changes changes = {0};
    if (terminal->wants_raw)
        enter_raw_mode(terminal);
    if (!terminal->is_terminal)
        return;
    terminal->needs_redraw |=
        terminal->screen.wanted.other_screen && !terminal->screen.shown.other_screen;
    screen_redo(&terminal->screen, terminal->reach, &changes);
    buf_append(&terminal->unwritten, span_of(changes.text, changes.len));
    flush(terminal);
}

static void follow_shell(void *ctx);

static void wait_for_foreground(struct terminal *terminal) {
    if (!terminal->is_in_background)
        give_back(terminal);
    terminal->is_in_background = true;
    timer_start(&terminal->foreground_check, FOREGROUND_CHECK_MS, follow_shell, terminal);
}

static void follow_shell(void *ctx) {
    struct terminal *terminal = ctx;
    if (is_in_background(terminal)) {
        wait_for_foreground(terminal);
        return;
    }
    timer_stop(&terminal->foreground_check);
    terminal->is_in_background = false;
    take_back(terminal);
    terminal->on_foreground(terminal->ctx);
}

static void on_resume(void *ctx, int number) {
    follow_shell(ctx);
}

static void on_suspend(void *ctx, int number) {
    struct sigaction watching;
    give_back(ctx);
    sigaction(SIGTSTP, &(struct sigaction){.sa_handler = SIG_DFL}, &watching);
    raise(SIGTSTP);
    sigaction(SIGTSTP, &watching, NULL);
    follow_shell(ctx); /* with no shell to resume it, the process is not stopped at all */
}

/* Returns the descriptor that the screen's output goes to. */
static int choose_outputs(struct terminal *terminal) {
    struct stat out = {0}, errors = {0};
    bool are_known = fstat(STDOUT_FILENO, &out) == 0 && fstat(STDERR_FILENO, &errors) == 0;
    bool out_is_terminal = isatty(STDOUT_FILENO), errors_is_terminal = isatty(STDERR_FILENO);
    bool may_lead_there = terminal->is_second_hand && errors_is_terminal && !S_ISREG(out.st_mode);
    bool is_out = terminal->passes_screen[STDOUT_FILENO] = out_is_terminal || may_lead_there;
    terminal->passes_screen[STDERR_FILENO] =
        errors_is_terminal && (!is_out || (are_known && out.st_rdev == errors.st_rdev));
    terminal->is_terminal = is_out ? out_is_terminal : errors_is_terminal;
    return is_out ? STDOUT_FILENO : STDERR_FILENO;
}

void terminal_open(struct terminal *terminal) {
    open_terminal = terminal;
    terminal->has_keyboard = isatty(STDIN_FILENO);
    stdio_file_open(&terminal->output, choose_outputs(terminal), on_writable, terminal);
    for (size_t i = 0; i < ARRAY_SIZE(fatal_signals); i++) {
        sigaction(fatal_signals[i], NULL, &earlier_actions[i]);
        if (earlier_actions[i].sa_handler == SIG_DFL)
            sigaction(fatal_signals[i], &(struct sigaction){.sa_handler = on_fatal_signal}, NULL);
    }
    signal_watch_start(&terminal->suspend, SIGTSTP, on_suspend, terminal);
    signal_watch_start(&terminal->resume, SIGCONT, on_resume, terminal);
    if (is_in_background(terminal))
        wait_for_foreground(terminal);
}

void terminal_close(struct terminal *terminal) {
    give_back(terminal);
    for (size_t i = 0; i < ARRAY_SIZE(fatal_signals); i++)
        sigaction(fatal_signals[i], &earlier_actions[i], NULL);
    open_terminal = NULL;
    signal_watch_stop(&terminal->suspend);
    signal_watch_stop(&terminal->resume);
    timer_stop(&terminal->foreground_check);
    stdio_file_close(&terminal->output);
}

void terminal_make_raw(struct terminal *terminal) {
    terminal->wants_raw = true;
    if (terminal_may_read(terminal))
        enter_raw_mode(terminal);
}

void terminal_suspend(void) {
    kill(0, SIGTSTP);
}

bool terminal_may_read(struct terminal *terminal) {
    if (terminal->has_keyboard && !terminal->is_in_background && is_behind(STDIN_FILENO))
        wait_for_foreground(terminal);
    return !terminal->has_keyboard || !terminal->is_in_background;
}

ssize_t terminal_write(struct terminal *terminal, int fd, struct span data) {
    if (!terminal->passes_screen[fd])
        return stdio_write(&terminal->files[fd], data);
    flush(terminal);
    if (terminal->write_errno || terminal->unwritten.len) {
        errno = terminal->write_errno ?: EAGAIN;
        return -1;
    }
    struct span slice = span_take(&data, SLICE_BYTES);
    struct winsize size;
    if (memchr(slice.data, *ESC, slice.len) && ioctl(terminal->output.fd, TIOCGWINSZ, &size) == 0)
        terminal->screen.rows = size.ws_row;
    bool is_shells = terminal->is_in_background && terminal->is_terminal;
    screen_show(&terminal->screen, slice, is_shells ? REACH_TEXT : terminal->reach,
                &terminal->unwritten);
    flush(terminal);
    return (ssize_t)slice.len;
}

void terminal_tell(struct terminal *terminal, const char *text) {
    if (!terminal->passes_screen[STDERR_FILENO]) {
        write_patiently(&terminal->files[STDERR_FILENO], span_of_text(text));
    } else if (terminal->unwritten.len < MAX_UNWRITTEN_BYTES) {
        buf_append(&terminal->unwritten, span_of_text(text));
        flush(terminal);
    }
}

bool terminal_is_drained(const struct terminal *terminal) {
    return !terminal->unwritten.len;
}

void terminal_size(uint16_t *rows, uint16_t *columns) {
    struct winsize size;
    if (ioctl(STDIN_FILENO, TIOCGWINSZ, &size) < 0 && ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) < 0)
        return;
    *rows = size.ws_row;
    *columns = size.ws_col;
}
