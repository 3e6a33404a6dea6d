/* `alloc fs`: lists and prints the files in an allocation's folder. */
#include "base/record.h"
#include "cli/alloc/files.h"
#include "cli/core/commands.h"
#include "cli/core/find.h"
#include "cli/core/output.h"

static const struct column list_columns[] = {
    {"Mode", "FileMode", CELL_PLAIN},
    {"Size", "Size", CELL_PLAIN},
    {"Modified Time", "ModTime", CELL_TIME},
    {"Name", "Name", CELL_PLAIN},
    {0},
};

static const struct column stat_columns[] = {
    {"Mode", "FileMode", CELL_PLAIN},
    {"Size", "Size", CELL_PLAIN},
    {"Modified Time", "ModTime", CELL_TIME},
    {"Content Type", "ContentType", CELL_PLAIN},
    {"Name", "Name", CELL_PLAIN},
    {0},
};

static json_t *size_for_people(int64_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double size = (double)bytes;
    size_t unit = 0;
    for (; size >= KIB; unit++)
        size /= KIB;
    return json_sprintf("%.*f %s", unit && size < 10, size, units[unit]);
}

static void print_entry(struct list_printer *printer, json_t *entry) {
    const char *target = json_text_at(entry, "LinkTarget");
    if (!flag_bool(printer->invocation, "json", false)) {
        AUTO_FREE char *name = xasprintf("%s%s%s", json_text_at(entry, "Name"),
                                         *target                        ? " -> "
                                         : json_bool_at(entry, "IsDir") ? "/"
                                                                        : "",
                                         target);
        json_set_text(entry, "Name", name);
        if (!flag_bool(printer->invocation, "H", false))
            json_object_set_new(entry, "Size", size_for_people(json_int_at(entry, "Size")));
    }
    list_printer_add(printer, entry);
}

static int print_folder(const struct alloc_files *files, const char *path,
                        const struct invocation *invocation, struct error *err) {
    CLEANUP(list_printer_deinit)
    struct list_printer printer = {invocation, .columns = list_columns};
    AUTO_FREE char *after = NULL;
    for (size_t count = 1; count;) {
        json_auto_t *page = files_next_page(files, path, &after, err);
        if (!page)
            return -1;
        count = json_array_size(page);
        for (size_t i = 0; i < count; i++)
            print_entry(&printer, json_array_get(page, i));
    }
    list_printer_finish(&printer, "The folder is empty.");
    return 0;
}

static void print_status(json_t *entry, const struct invocation *invocation) {
    CLEANUP(list_printer_deinit)
    struct list_printer printer = {invocation, .columns = stat_columns};
    if (flag_bool(invocation, "json", false)) {
        print_json(entry);
        return;
    }
    print_entry(&printer, entry);
    list_printer_finish(&printer, "");
}

struct file {
    const struct alloc_files *files;
    const char *path;
    int64_t size;
};

static int fetch_tail(const void *ctx, int64_t bytes, struct sink sink, struct error *err) {
    const struct file *file = ctx;
    bytes = MIN(bytes, file->size);
    return files_read(file->files, file->path, file->size - bytes, bytes, sink, err);
}

static int print_file(const struct file *file, struct tail tail, bool follow, struct error *err) {
    if (tail.lines >= 0) {
        AUTO_BUF struct buf lines = {0};
        if (fetch_last_lines(fetch_tail, file, tail.lines, &lines, err) < 0)
            return -1;
        tail.bytes = (int64_t)lines.len;
    }
    int64_t offset = tail.bytes < 0 ? 0 : MAX(file->size - tail.bytes, 0);
    return follow ? files_follow(file->files, file->path, offset, stdout_sink, err)
                  : fetch_tail(file, file->size - offset, stdout_sink, err);
}

static int run(const struct api *api, const struct invocation *invocation, struct error *err) {
    const char *typed = invocation->args.items[0], *group = flag_string(invocation, "group", "");
    const char *path = invocation->args.count > 1 ? invocation->args.items[1] : "/";
    bool is_job = flag_bool(invocation, "job", false);
    struct tail tail;
    if (tail_from_flags(invocation, &tail, err) < 0)
        return -1;
    if (*group && !is_job)
        return error_set(err, ERR_INVALID, "-group needs -job");
    json_auto_t *alloc =
        is_job ? find_alloc_of_job(api, typed, group, "", err) : api_find_alloc(api, typed, err);
    if (!alloc)
        return -1;
    struct alloc_files files = {api_within(api, alloc), json_text_at(alloc, "ID")};
    json_auto_t *entry = files_stat(&files, path, err);
    if (!entry)
        return -1;
    if (flag_bool(invocation, "verbose", false))
        print_problem("allocation %s", files.alloc_id);
    if (flag_bool(invocation, "stat", false)) {
        print_status(entry, invocation);
        return 0;
    }
    if (json_bool_at(entry, "IsDir"))
        return print_folder(&files, path, invocation, err);
    if (strpbrk(json_text_at(entry, "FileMode"), "DpS")) /* a device, a pipe or a socket */
        return error_set(err, ERR_INVALID, "file \"%.400s\" is not a regular file", path);
    struct file file = {&files, path, MAX(json_int_at(entry, "Size"), 0)};
    return print_file(&file, tail, flag_bool(invocation, "f", false), err);
}

const struct command alloc_fs_command = {
    .name = "alloc fs",
    .arguments = "ALLOC-PREFIX|JOB [PATH]",
    .summary = "List a folder of an allocation, or print a file.",
    .details = "The path starts at the allocation's folder, which stays after it has ended. It\n"
               "takes read-fs, and no task's secrets are shown.\n"
               "\n"
               "  orch alloc fs 8f3c web/local\n"
               "  orch alloc fs -f -n 50 -job web alloc/data/audit.log",
    .flags =
        (const struct flag[]){
            {"job", FLAG_BOOL, NULL, "Take a job's name; its newest running allocation is read."},
            {"group", FLAG_STRING, "GROUP", "With -job: an allocation of this group."},
            {"stat", FLAG_BOOL, NULL, "Describe the file or folder instead."},
            {"H", FLAG_BOOL, NULL, "Print sizes in bytes."},
            {"f", FLAG_BOOL, NULL, "Go on printing what is added to the file."},
            TAIL_FLAGS,
            {"verbose", FLAG_BOOL, NULL, "Name the allocation on standard error."},
            JSON_FLAG,
            {0},
        },
    .min_args = 1,
    .max_args = 2,
    .call = run,
};
