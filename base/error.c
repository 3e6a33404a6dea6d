#include "base/error.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

__attribute__((format(printf, 4, 0))) static int compose(struct error *err, enum error_code code,
                                                         const char *cause, const char *format,
                                                         va_list args) {
    AUTO_FREE char *head = xvasprintf(format, args);
    AUTO_FREE char *whole = xasprintf("%s%s%s", head, cause ? ": " : "", cause ? cause : "");
    err->code = code;
    text_copy(err->message, sizeof(err->message), whole);
    return -1;
}

int error_set(struct error *err, enum error_code code, const char *format, ...) {
    va_list args;
    va_start(args, format);
    compose(err, code, NULL, format, args);
    va_end(args);
    return -1;
}

int error_wrap(struct error *err, const char *format, ...) {
    va_list args;
    va_start(args, format);
    compose(err, err->code, err->message, format, args);
    va_end(args);
    return -1;
}

int error_errno(struct error *err, const char *format, ...) {
    int number = errno;
    va_list args;
    va_start(args, format);
    compose(err, number == ENOENT ? ERR_NOT_FOUND : ERR_FAILED, strerror(number), format, args);
    va_end(args);
    return -1;
}
