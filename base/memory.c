#include "base/memory.h"

#include <stdio.h>
#include <string.h>

static void *checked(void *memory) {
    if (!memory) {
        fputs("orch: out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *xmalloc(size_t size) {
    return checked(malloc(MAX(size, 1)));
}

void *xcalloc(size_t count, size_t size) {
    return checked(calloc(MAX(count, 1), size));
}

void *xreallocarray(void *old, size_t count, size_t size) {
    size_t bytes;
    return checked(__builtin_mul_overflow(MAX(count, 1), size, &bytes) ? NULL
                                                                       : realloc(old, bytes));
}

char *xstrdup(const char *text) {
    return checked(strdup(text));
}

char *xstrndup(const char *text, size_t len) {
    return checked(strndup(len ? text : "", len));
}

char *xvasprintf(const char *format, va_list args) {
    char *text = NULL;
    return checked(vasprintf(&text, format, args) < 0 ? NULL : text);
}

char *xasprintf(const char *format, ...) {
    va_list args;
    va_start(args, format);
    char *text = xvasprintf(format, args);
    va_end(args);
    return text;
}

void freep(void *variable) {
    free(*(void **)variable);
}
