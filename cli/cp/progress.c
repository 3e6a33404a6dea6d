#include "cli/cp/progress.h"

#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"

#define REDRAW_NS (100 * MILLISECOND_NS)
#define BAR "===================="
#define ERASE_LINE "\r\033[K"
#define WITHOUT_WRAPPING(text) "\033[?7l" text "\033[?7h"

void progress_advance(void *ctx, const char *name, size_t len, int64_t done, int64_t size) {
    struct progress *progress = ctx;
    int64_t now_ns = clock_now_ns();
    progress->bytes += (int64_t)len;
    if (!progress->began_ns)
        progress->began_ns = now_ns;
    if (llabs(now_ns - progress->drawn_ns) < REDRAW_NS)
        return;
    progress->drawn_ns = now_ns;
    int width = (int)strlen(BAR);
    double share = size ? (double)done / (double)size : 1;
    double mebibytes = (double)progress->bytes / (double)MIB;
    double seconds = (double)MAX(now_ns - progress->began_ns, REDRAW_NS) / SECOND_NS;
    AUTO_FREE char *safe = text_printable(name);
    dprintf(STDERR_FILENO, ERASE_LINE WITHOUT_WRAPPING("[%-*.*s] %3d%%  %.1f MiB  %.1f MiB/s  %s"),
            width, (int)(share * width), BAR, (int)(share * 100), mebibytes, mebibytes / seconds,
            safe);
}

void progress_erase(void) {
    if (isatty(STDERR_FILENO))
        dprintf(STDERR_FILENO, ERASE_LINE);
}
