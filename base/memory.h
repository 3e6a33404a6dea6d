/* Allocation that aborts when memory runs out, and the small macros that every module uses. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/param.h> /* MIN, MAX */

#define MUST_USE __attribute__((warn_unused_result))
#define PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define CLEANUP(function) __attribute__((cleanup(function)))
#define AUTO_FREE CLEANUP(freep)
#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define NEW(type) ((type *)xcalloc(1, sizeof(type)))
#define KIB ((size_t)1024)
#define MIB (KIB * KIB)

/* Yields a pointer and nulls the variable that held it. */
#define TAKE(variable)                                                                             \
    __extension__({                                                                                \
        __typeof__(variable) taken_ = (variable);                                                  \
        (variable) = NULL;                                                                         \
        taken_;                                                                                    \
    })

#define NEVER_NULL __attribute__((returns_nonnull))
NEVER_NULL void *xmalloc(size_t size);
NEVER_NULL void *xcalloc(size_t count, size_t size);
NEVER_NULL void *xreallocarray(void *old, size_t count, size_t size);
NEVER_NULL char *xstrdup(const char *text);
NEVER_NULL char *xstrndup(const char *text, size_t len);
NEVER_NULL PRINTF(1) char *xasprintf(const char *format, ...);
NEVER_NULL __attribute__((format(printf, 1, 0))) char *xvasprintf(const char *format, va_list args);

/* For CLEANUP: frees the pointer variable at this address. */
void freep(void *variable);
