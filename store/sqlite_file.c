#include "store/sqlite_file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/format.h"
#include "store/sqlite_library.h"

#define FILE_FORMAT 1
#define BUSY_TIMEOUT_MS 5000

static const char schema[] =
    "BEGIN;"
    "CREATE TABLE entries (key TEXT PRIMARY KEY NOT NULL, value TEXT NOT NULL,"
    "  created INTEGER NOT NULL, modified INTEGER NOT NULL, leased INTEGER NOT NULL);"
    "CREATE TABLE head (revision INTEGER NOT NULL);"
    "INSERT INTO head VALUES (1);"
    "PRAGMA user_version = 1;"
    "COMMIT";

/* The lock on the directory shows that whoever held the lease is gone. */
static const char end_lease[] = "BEGIN;"
                                "DELETE FROM entries WHERE leased;"
                                "UPDATE head SET revision = revision + 1 WHERE changes() > 0;"
                                "COMMIT";

enum statement {
    SQL_LOAD,
    SQL_FIND,
    SQL_PUT,
    SQL_DELETE,
    SQL_ADVANCE,
    SQL_COUNT
};

static const char *const statement_texts[SQL_COUNT] = {
    [SQL_LOAD] = "SELECT key, value, created, modified FROM entries ORDER BY key",
    [SQL_FIND] = "SELECT created, modified FROM entries WHERE key = ?",
    [SQL_PUT] = "REPLACE INTO entries VALUES (?, ?, ?, ?, ?)",
    [SQL_DELETE] = "DELETE FROM entries WHERE key = ?",
    [SQL_ADVANCE] = "UPDATE head SET revision = ?",
};

struct sqlite_file {
    int lock;
    sqlite3 *db;
    sqlite3_stmt *statements[SQL_COUNT];
};

static int fail(const struct sqlite_file *file, struct error *err) {
    return error_set(err, ERR_FAILED, "%s", sqlite.errmsg(file->db));
}

static int execute(struct sqlite_file *file, const char *sql, struct error *err) {
    return sqlite.exec(file->db, sql, NULL, NULL, NULL) == SQLITE_OK ? 0 : fail(file, err);
}

/* Ends a statement whose last step gave `status`. */
static int finish(struct sqlite_file *file, sqlite3_stmt *statement, int status,
                  struct error *err) {
    int result = status == SQLITE_DONE || status == SQLITE_ROW ? 0 : fail(file, err);
    sqlite.reset(statement);
    return result;
}

static int read_number(struct sqlite_file *file, const char *sql, int64_t *out, struct error *err) {
    sqlite3_stmt *statement;
    if (sqlite.prepare_v2(file->db, sql, -1, &statement, NULL) != SQLITE_OK)
        return fail(file, err);
    int result = sqlite.step(statement) == SQLITE_ROW ? 0 : fail(file, err);
    *out = sqlite.column_int64(statement, 0);
    sqlite.finalize(statement);
    return result;
}

static int lock_directory(struct sqlite_file *file, const char *directory, struct error *err) {
    if (directory_make(directory, 0700, err) < 0)
        return -1;
    file->lock = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (file->lock < 0)
        return error_errno(err, "open %s", directory);
    if (flock(file->lock, LOCK_EX | LOCK_NB) < 0)
        return errno == EWOULDBLOCK
                   ? error_set(err, ERR_CONFLICT, "%s is in use by another server", directory)
                   : error_errno(err, "lock %s", directory);
    if (fchmod(file->lock, 0700) < 0)
        return error_errno(err, "make %s private", directory);
    /* SQLite syncs the directory's entries, but not the entry of the directory itself. */
    AUTO_CLOSE int parent = openat(file->lock, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return parent < 0 || fsync(parent) < 0 ? error_errno(err, "sync %s", directory) : 0;
}

static int check_records(struct sqlite_file *file, struct error *err) {
    static const char newest[] = "SELECT key, max(json_extract(value, '$.Format')) FROM entries "
                                 "WHERE json_valid(value)";
    sqlite3_stmt *row;
    if (sqlite.prepare_v2(file->db, newest, -1, &row, NULL) != SQLITE_OK)
        return fail(file, err);
    int result = sqlite.step(row) == SQLITE_ROW ? 0 : fail(file, err);
    if (result == 0 && format_check(sqlite.column_int64(row, 1), RECORD_FORMAT, err) < 0)
        result = error_wrap(err, "stored record %s", sqlite.column_text(row, 0));
    sqlite.finalize(row);
    return result;
}

static void close_database(struct sqlite_file *file) {
    sqlite.close(TAKE(file->db));
}

/* Refuses a newer database or record, and leaves every file as it was. An ordinary connection, even
 * a read-only one, would make or rewrite the log's index. This one keeps the index in memory, and
 * relies on the directory's lock. */
static int check_formats(const char *path, int64_t *format, struct error *err) {
    CLEANUP(close_database) struct sqlite_file probe = {0};
    AUTO_FREE char *log = xasprintf("%s-wal", path);
    int keeps_log = access(log, F_OK) == 0; /* or else closing removes the one that reading makes */
    if (sqlite.open_v2(path, &probe.db, SQLITE_OPEN_READWRITE, "unix-none") != SQLITE_OK)
        return fail(&probe, err);
    sqlite.db_config(probe.db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, keeps_log, NULL);
    if (execute(&probe, "PRAGMA locking_mode = EXCLUSIVE", err) < 0 ||
        read_number(&probe, "PRAGMA user_version", format, err) < 0 ||
        format_check(*format, FILE_FORMAT, err) < 0)
        return -1;
    return *format ? check_records(&probe, err) : 0;
}

static int open_database(struct sqlite_file *file, const char *path, struct error *err) {
    /* SQLite would create it readable by all. Its log takes the same mode. */
    if (mknod(path, S_IFREG | 0600, 0) < 0 && errno != EEXIST)
        return error_errno(err, "create");
    int64_t format = 0;
    if (check_formats(path, &format, err) < 0)
        return -1;
    if (sqlite.open_v2(path, &file->db, SQLITE_OPEN_READWRITE, NULL) != SQLITE_OK)
        return fail(file, err);
    sqlite.busy_timeout(file->db, BUSY_TIMEOUT_MS);
    if (execute(file, "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL", err) < 0 ||
        (!format && execute(file, schema, err) < 0))
        return -1;
    for (size_t i = 0; i < SQL_COUNT; i++)
        if (sqlite.prepare_v2(file->db, statement_texts[i], -1, &file->statements[i], NULL) !=
            SQLITE_OK)
            return fail(file, err);
    return execute(file, end_lease, err);
}

static int load(struct sqlite_file *file, struct vec *entries, int64_t *revision,
                struct error *err) {
    sqlite3_stmt *rows = file->statements[SQL_LOAD];
    int status;
    while ((status = sqlite.step(rows)) == SQLITE_ROW) {
        const char *key = (const char *)sqlite.column_text(rows, 0);
        const char *value = (const char *)sqlite.column_text(rows, 1);
        if (!key || !value)
            return error_set(err, ERR_FAILED, "an entry is damaged");
        vec_push(entries, store_entry_new(key, value, sqlite.column_int64(rows, 2),
                                          sqlite.column_int64(rows, 3)));
    }
    if (finish(file, rows, status, err) < 0)
        return -1;
    return read_number(file, "SELECT revision FROM head", revision, err);
}

struct sqlite_file *sqlite_file_open(const char *directory, struct vec *entries, int64_t *revision,
                                     struct error *err) {
    if (sqlite_load(err) < 0)
        return NULL;
    AUTO_FREE char *path = xasprintf("%s/state.db", directory);
    struct sqlite_file *file = NEW(struct sqlite_file);
    file->lock = -1;
    if (lock_directory(file, directory, err) == 0) {
        if (open_database(file, path, err) == 0 && load(file, entries, revision, err) == 0)
            return file;
        error_wrap(err, "%s", path);
    }
    sqlite_file_close(file);
    return NULL;
}

void sqlite_file_close(struct sqlite_file *file) {
    if (!file)
        return;
    for (size_t i = 0; i < SQL_COUNT; i++)
        sqlite.finalize(file->statements[i]);
    sqlite.close(file->db);
    fd_close(&file->lock);
    free(file);
}

/* Both revisions are 0 for a missing key. */
static int find(struct sqlite_file *file, const char *key, int64_t *created, int64_t *modified,
                struct error *err) {
    sqlite3_stmt *statement = file->statements[SQL_FIND];
    sqlite.bind_text(statement, 1, key, -1, SQLITE_STATIC);
    int status = sqlite.step(statement);
    *created = status == SQLITE_ROW ? sqlite.column_int64(statement, 0) : 0;
    *modified = status == SQLITE_ROW ? sqlite.column_int64(statement, 1) : 0;
    return finish(file, statement, status, err);
}

static int save(struct sqlite_file *file, const struct store_entry *entry, bool leased,
                struct error *err) {
    sqlite3_stmt *statement = file->statements[entry->value ? SQL_PUT : SQL_DELETE];
    sqlite.bind_text(statement, 1, entry->key, -1, SQLITE_STATIC);
    if (entry->value) {
        sqlite.bind_text(statement, 2, entry->value, -1, SQLITE_STATIC);
        sqlite.bind_int64(statement, 3, entry->create_revision);
        sqlite.bind_int64(statement, 4, entry->modify_revision);
        sqlite.bind_int(statement, 5, leased);
    }
    return finish(file, statement, sqlite.step(statement), err);
}

/* `attempt->revision` is the store's, before and after. */
static int try_write(struct sqlite_file *file, struct sqlite_write *attempt, struct vec *changes,
                     struct error *err) {
    const struct vec *ops = &attempt->write->ops;
    int64_t created[STORE_MAX_OPS] = {0}, next = attempt->revision + 1;
    for (size_t i = 0; i < ops->count && !attempt->conflict; i++) {
        const struct store_op *op = ops->items[i];
        int64_t modified;
        if (find(file, op->key, &created[i], &modified, err) < 0)
            return -1;
        attempt->conflict =
            op->expected_revision != STORE_ANY_REVISION && modified != op->expected_revision;
    }
    for (size_t i = 0; i < ops->count && !attempt->conflict; i++) {
        const struct store_op *op = ops->items[i];
        if (op->kind == STORE_CHECK || (op->kind == STORE_DELETE && !created[i]))
            continue;
        struct store_entry *entry =
            store_entry_new(op->key, op->kind == STORE_PUT ? op->value : NULL,
                            created[i] ? created[i] : next, next);
        vec_push(changes, entry);
        attempt->revision = next;
        if (save(file, entry, op->leased, err) < 0)
            return -1;
    }
    return 0;
}

static int try_writes(struct sqlite_file *file, const struct vec *writes, struct vec *changes,
                      int64_t *revision, struct error *err) {
    if (execute(file, "BEGIN IMMEDIATE", err) < 0)
        return -1;
    VEC_EACH (struct sqlite_write, attempt, writes) {
        attempt->revision = *revision;
        if (try_write(file, attempt, changes, err) < 0)
            return -1;
        *revision = attempt->revision;
    }
    if (!changes->count)
        return 0;
    sqlite3_stmt *advance = file->statements[SQL_ADVANCE];
    sqlite.bind_int64(advance, 1, *revision);
    return finish(file, advance, sqlite.step(advance), err);
}

int sqlite_file_write(struct sqlite_file *file, const struct vec *writes, struct vec *changes,
                      int64_t *revision, struct error *err) {
    int64_t reached = *revision;
    if (try_writes(file, writes, changes, &reached, err) < 0) {
        err->code = ERR_UNAVAILABLE;
    } else if (execute(file, "COMMIT", err) < 0) {
        err->code = ERR_UNKNOWN_OUTCOME; /* the log may hold it, to be found after a crash */
    } else {
        *revision = reached;
        return 0;
    }
    sqlite.exec(file->db, "ROLLBACK", NULL, NULL, NULL); /* fails if SQLite has done it already */
    return error_wrap(err, "write to the store");
}
