#include "copy/sftp_reply.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <time.h>

#define DAY_SECONDS 86400
#define HALF_YEAR_SECONDS (182 * (time_t)DAY_SECONDS)

void sftp_put_number(struct buf *out, size_t width, uint64_t value) {
    store_be(buf_reserve(out, width), width, value);
    out->len += width;
}

void sftp_put_string(struct buf *out, struct span bytes) {
    sftp_put_number(out, 4, bytes.len);
    buf_append(out, bytes);
}

/* Version 3 has 32 bits for a time. */
static uint32_t wire_time(time_t time) {
    return (uint32_t)MIN(MAX(time, 0), (time_t)UINT32_MAX);
}

void sftp_put_attributes(struct buf *out, const struct stat *status) {
    sftp_put_number(out, 4,
                    status ? SFTP_HAS_SIZE | SFTP_HAS_OWNER | SFTP_HAS_MODE | SFTP_HAS_TIMES : 0);
    if (!status)
        return;
    sftp_put_number(out, 8, (uint64_t)status->st_size);
    sftp_put_number(out, 4, status->st_uid);
    sftp_put_number(out, 4, status->st_gid);
    sftp_put_number(out, 4, status->st_mode);
    sftp_put_number(out, 4, wire_time(status->st_atime));
    sftp_put_number(out, 4, wire_time(status->st_mtime));
}

static void format_mode(mode_t mode, char text[static 11]) {
    text[0] = "?pc?d?b?-?l?s???"[(mode & S_IFMT) >> 12];
    for (int i = 0; i < 9; i++)
        text[1 + i] = "-rwx"[mode & (S_IRUSR >> i) ? 1 + i % 3 : 0];
    if (mode & S_ISUID)
        text[3] = "Ss"[!!(mode & S_IXUSR)];
    if (mode & S_ISGID)
        text[6] = "Ss"[!!(mode & S_IXGRP)];
    if (mode & S_ISVTX)
        text[9] = "Tt"[!!(mode & S_IXOTH)];
    text[10] = 0;
}

static unsigned days_in(unsigned year, unsigned month) {
    static const uint8_t days[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    return days[month] + (month == 1 && year % 4 == 0 && year != 2100);
}

/* Not gmtime, which reads the time zone from the task's root. */
static void format_date(uint32_t seconds, char *text, size_t size) {
    static const char *const months[] = {"Jan", "Feb", "Mar", "Apr", "May", "Jun",
                                         "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"};
    unsigned year = 1970, month = 0, day = seconds / DAY_SECONDS;
    while (day >= days_in(year, month)) {
        day -= days_in(year, month);
        month = (month + 1) % 12;
        year += !month;
    }
    time_t age = time(NULL) - seconds;
    if (age >= 0 && age < HALF_YEAR_SECONDS)
        snprintf(text, size, "%s %2u %02u:%02u", months[month], day + 1, seconds / 3600 % 24,
                 seconds / 60 % 60);
    else
        snprintf(text, size, "%s %2u %5u", months[month], day + 1, year);
}

void sftp_put_name(struct buf *out, const char *name, const struct stat *status) {
    char mode[11], date[32], line[NAME_MAX + 128];
    if (status) {
        format_mode(status->st_mode, mode);
        format_date(wire_time(status->st_mtime), date, sizeof(date));
        snprintf(line, sizeof(line), "%s %4ju %-8u %-8u %8jd %s %.*s", mode,
                 (uintmax_t)status->st_nlink, status->st_uid, status->st_gid,
                 (intmax_t)status->st_size, date, NAME_MAX, name);
    }
    sftp_put_string(out, span_of_text(name));
    sftp_put_string(out, span_of_text(status ? line : name));
    sftp_put_attributes(out, status);
}

void sftp_put_status(struct buf *out, enum sftp_status status, const char *text) {
    sftp_put_number(out, 4, status);
    sftp_put_string(out, span_of_text(text));
    sftp_put_string(out, span_of_text("en"));
}

static enum sftp_status status_of(int cause) {
    switch (cause) {
    case 0:
        return SFTP_OK;
    case ENOENT:
    case ENOTDIR:
    case ELOOP:
        return SFTP_NO_SUCH_FILE;
    case EACCES:
    case EPERM:
    case EROFS:
        return SFTP_PERMISSION_DENIED;
    case ENOSYS:
    case EOPNOTSUPP:
        return SFTP_UNSUPPORTED;
    default:
        return SFTP_FAILURE;
    }
}

void sftp_put_errno(struct buf *out, int cause) {
    sftp_put_status(out, status_of(cause), strerror(cause));
}
