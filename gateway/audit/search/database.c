#include "gateway/audit/search/database.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "store/sqlite_library.h"

#define INDEX_VERSION "2" /* raise it with any change to the tables or to what is rendered */
#define BUSY_TIMEOUT_MS 5000
#define STEPS_BETWEEN_CHECKS 1000

static const char schema[] =
    /* Two chunks fill a page, and are read without a copy. */
    "PRAGMA page_size = 16384; PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; BEGIN;"
    "CREATE TABLE recordings (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE,"
    " progress DEFAULT 1, has_gap DEFAULT 0, text_bytes DEFAULT 0,"
    /* Its files, when they were last looked at. */
    " first_entry DEFAULT 0, file_count DEFAULT 0, file_bytes DEFAULT 0,"
    " archived_bytes DEFAULT 0);"
    /* From where a recording is rendered on, and how many of its chunks come before that. */
    "CREATE TABLE checkpoints (id INTEGER PRIMARY KEY, chunk_count, cursor, screen);"
    "CREATE TABLE chunks (id INTEGER PRIMARY KEY, starts BLOB, text TEXT);"
    "PRAGMA user_version = " INDEX_VERSION "; COMMIT";

static bool check(struct database *database, int result) {
    if (result == SQLITE_OK || result == SQLITE_ROW || result == SQLITE_DONE)
        return true;
    /* The statements are fixed, so a plain error means that the tables are not as they were made.
     */
    bool is_damaged = result == SQLITE_CORRUPT || result == SQLITE_NOTADB ||
                      result == SQLITE_CANTOPEN || result == SQLITE_ERROR ||
                      result == SQLITE_CONSTRAINT;
    if (!database->failure.code)
        error_set(&database->failure, is_damaged ? ERR_GONE : ERR_FAILED, "%s",
                  sqlite.errmsg(database->handle));
    return false;
}

static int is_set(void *flag) {
    return *(const atomic_bool *)flag;
}

static void open_file(struct database *database, const char *path,
                      const atomic_bool *is_cancelled) {
    *database = (struct database){0};
    if (!check(database, sqlite.open_v2(path, &database->handle,
                                        SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL))) {
        if (access(path, F_OK) == 0) /* perhaps there is only no descriptor left */
            database->failure.code = ERR_FAILED;
        else if (errno == ENOENT && database->failure.code == ERR_GONE)
            error_set(&database->failure, ERR_GONE, "there is none yet");
        return;
    }
    sqlite.busy_timeout(database->handle, BUSY_TIMEOUT_MS);
    sqlite.progress_handler(database->handle, STEPS_BETWEEN_CHECKS, is_set, (void *)is_cancelled);
    check(database, sqlite.exec(database->handle,
                                "PRAGMA secure_delete = ON; PRAGMA synchronous = NORMAL;"
                                "PRAGMA temp_store = MEMORY",
                                NULL, NULL, NULL));
}

void database_open(struct database *database, const char *path, const atomic_bool *is_cancelled) {
    open_file(database, path, is_cancelled);
    if (!database_run(database, "SELECT user_version = " INDEX_VERSION " FROM pragma_user_version",
                      "") &&
        !database->failure.code)
        error_set(&database->failure, ERR_GONE, "it is of another version");
}

void database_create(struct database *database, const char *path, const atomic_bool *is_cancelled) {
    static const char *const endings[] = {"", "-wal", "-shm"};
    for (size_t i = 0; i < ARRAY_SIZE(endings); i++) {
        AUTO_FREE char *old = xasprintf("%s%s", path, endings[i]);
        unlink(old);
    }
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0) {
        *database = (struct database){0};
        error_errno(&database->failure, "create its file");
        return;
    }
    fd_close(&fd);
    open_file(database, path, is_cancelled);
    if (!database->failure.code)
        check(database, sqlite.exec(database->handle, schema, NULL, NULL, NULL));
}

void database_close(struct database *database) {
    sqlite.close(TAKE(database->handle));
}

static int bind_next(sqlite3_stmt *statement, int at, char type, va_list *values) {
    if (type == 'i')
        return sqlite.bind_int64(statement, at, va_arg(*values, int64_t));
    struct span value =
        type == 's' ? span_of_text(va_arg(*values, const char *)) : va_arg(*values, struct span);
    return type == 'b' ? sqlite.bind_blob(statement, at, value.data, (int)value.len, SQLITE_STATIC)
                       : sqlite.bind_text(statement, at, (const char *)value.data, (int)value.len,
                                          SQLITE_STATIC);
}

static void bind_all(struct query *query, const char *types, va_list *values) {
    for (int at = 0; types[at] && !query->database->failure.code; at++)
        check(query->database, bind_next(query->statement, at + 1, types[at], values));
}

static struct query prepare(struct database *database, const char *sql, const char *types,
                            va_list *values) {
    struct query query = {.database = database};
    if (!database->failure.code)
        check(database, sqlite.prepare_v2(database->handle, sql, -1, &query.statement, NULL));
    bind_all(&query, types, values);
    return query;
}

void query_restart(struct query *query, const char *types, ...) {
    va_list values;
    va_start(values, types);
    sqlite.reset(query->statement);
    bind_all(query, types, &values);
    va_end(values);
}

struct query query_start(struct database *database, const char *sql, const char *types, ...) {
    va_list values;
    va_start(values, types);
    struct query query = prepare(database, sql, types, &values);
    va_end(values);
    return query;
}

bool query_next(struct query *query) {
    if (query->database->failure.code)
        return false;
    int result = sqlite.step(query->statement);
    return check(query->database, result) && result == SQLITE_ROW;
}

int64_t query_int(const struct query *query, int column) {
    return sqlite.column_int64(query->statement, column);
}

const char *query_text(const struct query *query, int column) {
    const char *text = (const char *)sqlite.column_text(query->statement, column);
    return text ? text : "";
}

struct span query_span(const struct query *query, int column) {
    const void *data = sqlite.column_blob(query->statement, column);
    return span_of(data ? data : "", (size_t)sqlite.column_bytes(query->statement, column));
}

void query_end(struct query *query) {
    sqlite.finalize(TAKE(query->statement));
}

int64_t database_run(struct database *database, const char *sql, const char *types, ...) {
    va_list values;
    va_start(values, types);
    AUTO_QUERY query = prepare(database, sql, types, &values);
    va_end(values);
    return query_next(&query) ? query_int(&query, 0) : 0;
}

int64_t start_time_of(const char *recording_name) {
    const char *dot = strchr(recording_name, '.');
    return dot ? MAX(strtoll(dot + 1, NULL, 10), 0) : 0;
}

int shard_of(const char *recording_name) {
    return (int)(start_time_of(recording_name) / DAY_NS % SHARD_COUNT);
}
