#include "cli/exec/stdio.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#include "base/file.h"

static int original_flags[3];
static struct termios original_modes;
static volatile sig_atomic_t is_raw;

static void restore(void) {
    for (int fd = 0; fd < 3; fd++)
        fcntl(fd, F_SETFL, original_flags[fd]);
    if (is_raw)
        tcsetattr(STDIN_FILENO, TCSANOW, &original_modes);
    is_raw = false;
}

static void on_fatal_signal(int number) {
    restore();
    raise(number);
}

/* Non-blocking mode belongs to the open file, which other programs may share. A pipe or a terminal
 * can be opened anew to get one of our own, unless it is another user's. */
static int open_own(int fd, bool is_pipe) {
    bool is_terminal = isatty(fd) && !ptsname(fd); /* reopening a master would make a new one */
    AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", fd);
    int own = is_pipe || is_terminal
                  ? open(path, (original_flags[fd] & O_ACCMODE) | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)
                  : -1;
    return own >= 0 ? own : fcntl(fd, F_DUPFD_CLOEXEC, 3);
}

void stdio_open(struct stdio_file files[3], watch_fn *const ready[3], void *ctx) {
    static const int fatal[] = {SIGABRT, SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ};
    for (int fd = 0; fd < 3; fd++)
        original_flags[fd] = fcntl(fd, F_GETFL);
    for (size_t i = 0; i < ARRAY_SIZE(fatal); i++)
        sigaction(fatal[i],
                  &(struct sigaction){.sa_handler = on_fatal_signal, .sa_flags = SA_RESETHAND},
                  NULL);
    for (int fd = 0; fd < 3; fd++) {
        struct stat status;
        bool is_pipe = fstat(fd, &status) == 0 && S_ISFIFO(status.st_mode);
        files[fd] = (struct stdio_file){.fd = open_own(fd, is_pipe), .is_pipe = is_pipe};
        watch_start(&files[fd].watch, files[fd].fd, ready[fd], ctx);
    }
}

void stdio_close(struct stdio_file files[3]) {
    for (int fd = 0; fd < 3; fd++) {
        watch_stop(&files[fd].watch);
        fd_close(&files[fd].fd);
    }
    restore();
}

void stdio_make_raw(void) {
    if (!is_raw && tcgetattr(STDIN_FILENO, &original_modes) < 0)
        return;
    struct termios modes = original_modes;
    cfmakeraw(&modes);
    is_raw = true;
    tcsetattr(STDIN_FILENO, TCSANOW, &modes);
}

void stdio_terminal_size(uint16_t *rows, uint16_t *columns) {
    struct winsize size;
    if (ioctl(STDIN_FILENO, TIOCGWINSZ, &size) < 0 && ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) < 0)
        return;
    *rows = size.ws_row;
    *columns = size.ws_col;
}
