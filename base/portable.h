/* Names that the client commands use, and that some system lacks or spells otherwise. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#ifdef __APPLE__
#define st_atim st_atimespec
#define st_mtim st_mtimespec
#define TCP_KEEPIDLE TCP_KEEPALIVE
#endif

#ifndef CLOCK_BOOTTIME
#define CLOCK_BOOTTIME CLOCK_MONOTONIC
#endif

/* Opens a folder in which to look names up. The last resort needs the right to list it. */
#if !defined(O_SEARCH) && defined(O_PATH)
#define O_SEARCH O_PATH
#elif !defined(O_SEARCH)
#define O_SEARCH O_RDONLY
#endif

#ifndef ACCESSPERMS
#define ACCESSPERMS (S_IRWXU | S_IRWXG | S_IRWXO)
#define ALLPERMS (S_ISUID | S_ISGID | S_ISVTX | ACCESSPERMS)
#endif

/* POSIX has them since 2024, but glibc shows them only with _GNU_SOURCE. */
#if defined(__linux__) && !defined(SEEK_DATA)
#define SEEK_DATA 3
#define SEEK_HOLE 4
#endif

#ifndef TEMP_FAILURE_RETRY
#define TEMP_FAILURE_RETRY(call)                                                                   \
    __extension__({                                                                                \
        long result_;                                                                              \
        do                                                                                         \
            result_ = (long)(call);                                                                \
        while (result_ == -1 && errno == EINTR);                                                   \
        result_;                                                                                   \
    })
#endif
