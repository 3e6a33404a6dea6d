#include "node/task/setup/installer.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "model/job/task_path.h"
#include "node/task/setup/download.h"
#include "node/task/setup/folder.h"
#include "node/task/setup/getter.h"
#include "node/task/user.h"

#define GETTER_USER "nobody"
#define GETTER_MAX_ADDED_MEMORY_BYTES (1024 * MIB)
#define QUOTE(number) #number
#define TEXT_OF(macro) QUOTE(macro)

struct installer {
    const struct download_order *order;
    const char *sole_name; /* with mode "file": "" if the destination names the file */
    struct alloc_folder folder;
    int file; /* the one being written, or -1 */
    struct entry_head file_head;
    int64_t entries, files, total_bytes;
};

static volatile sig_atomic_t getter_pid;

/* `failure` is NULL after a success. */
static noreturn void finish(const char *failure) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    if (getter_pid > 0) {
        kill(getter_pid, SIGKILL);
        waitpid(getter_pid, NULL, 0);
    }
    if (!failure)
        _exit(EXIT_SUCCESS);
    _exit(write(STDOUT_FILENO, failure, strlen(failure)) < 0 ? 2 : EXIT_FAILURE);
}

static void on_signal(int number) {
    finish(number == SIGALRM ? "it took longer than " TEXT_OF(ARTIFACT_MAX_MINUTES) " minutes"
                             : "the download was interrupted");
}

/* The getter's process. */

static int confine_getter(pid_t parent, struct error *err) {
    CLEANUP(user_clear) struct user user = {0};
    AUTO_BUF struct buf sizes = {0};
    if (file_read("/proc/self/statm", KIB, &sizes, err) < 0 ||
        user_find(geteuid() ? "" : GETTER_USER, &user, err) < 0 || user_become(&user, err) < 0)
        return -1;
    struct rlimit memory;
    getrlimit(RLIMIT_AS, &memory);
    rlim_t mapped_bytes = strtoull(buf_text(&sizes), NULL, 10) * (rlim_t)getpagesize();
    memory.rlim_cur = memory.rlim_max =
        MIN(memory.rlim_max, mapped_bytes + GETTER_MAX_ADDED_MEMORY_BYTES);
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct no_capabilities[_LINUX_CAPABILITY_U32S_3] = {0};
    /* The signal is asked for last, because a change of user forgets it. */
    if (chdir("/") < 0 || setrlimit(RLIMIT_AS, &memory) < 0 ||
        syscall(SYS_capset, &header, no_capabilities) < 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || prctl(PR_SET_DUMPABLE, 0) < 0 ||
        prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        return error_errno(err, "confine the download");
    return getppid() == parent ? 0 : error_set(err, ERR_GONE, "the download was interrupted");
}

static noreturn void run_getter(const struct getter_plan *plan, pid_t parent, int scratch,
                                int output) {
    struct error err;
    FILE *entries = fdopen(output, "w");
    if (confine_getter(parent, &err) < 0 || getter_run(plan, scratch, entries, &err) < 0)
        getter_send_failure(entries, &err);
    _exit(fflush(entries) != 0 || ferror(entries));
}

/* Returns the stream of its entries. */
static FILE *start_getter(const struct getter_plan *plan, const char *scratch_dir,
                          struct error *err) {
    AUTO_FREE char *path = xasprintf("%s/download-XXXXXX", scratch_dir);
    AUTO_CLOSE int scratch = mkstemp(path);
    int ends[2];
    pid_t parent = getpid(), pid = -1;
    if (scratch < 0 || unlink(path) < 0 || pipe(ends) < 0 || (pid = fork()) < 0) {
        error_errno(err, "start the download");
        return NULL;
    }
    close(ends[pid ? 1 : 0]);
    if (!pid)
        run_getter(plan, parent, scratch, ends[1]);
    getter_pid = pid;
    return fdopen(ends[0], "r");
}

/* Writing the entries. */

static int refuse_size(struct error *err) {
    return error_set(err, ERR_TOO_LARGE, "its files are larger than the limit of %d GiB",
                     ARTIFACT_MAX_GIB);
}

static int refuse_for_mode(struct error *err) {
    return error_set(err, ERR_INVALID, "with mode \"file\", an archive must hold one file");
}

/* To free. As tar does, this takes an absolute name for a relative one. */
static char *place_entry(const struct installer *installer, const char *name, struct error *err) {
    AUTO_BUF struct buf path = {0};
    AUTO_FREE char *names = xstrdup(name);
    buf_printf(&path, "%s", installer->order->destination);
    for (char *rest = names, *each; (each = strsep(&rest, "/"));) {
        if (text_equal(each, "..")) {
            error_set(err, ERR_INVALID, "an entry with \"..\" in its name escapes the destination");
            return NULL;
        }
        if (*each && !text_equal(each, "."))
            buf_printf(&path, "/%s", each);
    }
    if (!path_within(buf_text(&path), "alloc/logs"))
        return xstrdup(buf_text(&path));
    error_set(err, ERR_INVALID, "an entry leads into alloc/logs, which only the node writes");
    return NULL;
}

static int close_file(struct installer *installer, struct error *err) {
    AUTO_CLOSE int file = installer->file;
    installer->file = -1;
    if (file < 0)
        return 0;
    const struct entry_head *head = &installer->file_head;
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {.tv_sec = head->modified}};
    if (ftruncate(file, lseek(file, 0, SEEK_CUR)) < 0 ||
        (head->modified && futimens(file, times) < 0))
        return error_errno(err, "write a file");
    return folder_finish_file(&installer->folder, file, head->mode, err);
}

/* Zeros become holes, so that the simplest kind of bomb fills no disk before it is refused. */
static int add_data(struct installer *installer, struct span data, struct error *err) {
    if ((installer->total_bytes += (int64_t)data.len) > ARTIFACT_MAX_BYTES)
        return refuse_size(err);
    if (data.len < ENTRY_MAX_DATA_BYTES || *data.data ||
        memcmp(data.data, data.data + 1, data.len - 1) != 0)
        return fd_write_all(installer->file, data, err);
    return lseek(installer->file, (off_t)data.len, SEEK_CUR) < 0 ? error_errno(err, "write") : 0;
}

static int add_entry(struct installer *installer, const struct entry_head *head, const char *name,
                     const char *target, struct error *err) {
    const struct alloc_folder *folder = &installer->folder;
    if (++installer->entries > ARTIFACT_MAX_ENTRIES)
        return error_set(err, ERR_TOO_LARGE, "it has more than the limit of %d files and folders",
                         ARTIFACT_MAX_ENTRIES);
    if (installer->sole_name && head->kind == ENTRY_FOLDER)
        return 0;
    if (installer->sole_name && (head->kind != ENTRY_FILE || installer->files))
        return refuse_for_mode(err);
    AUTO_FREE char *path = place_entry(installer, installer->sole_name ?: name, err);
    if (!path)
        return -1;
    if (head->kind == ENTRY_FOLDER)
        return folder_make(folder, path, head->mode, err);
    if (head->kind == ENTRY_SYMLINK)
        return folder_symlink(folder, path, target, err);
    if (head->kind == ENTRY_HARD_LINK) {
        AUTO_FREE char *existing = place_entry(installer, target, err);
        return existing ? folder_hard_link(folder, path, existing, err) : -1;
    }
    if (head->size > ARTIFACT_MAX_BYTES - installer->total_bytes)
        return refuse_size(err);
    installer->files++;
    installer->file_head = *head;
    return (installer->file = folder_create_file(folder, path, err)) < 0 ? -1 : 0;
}

/* A stream that is cut short is no failure here: the getter's status tells of that. */
static int add_entries(struct installer *installer, FILE *entries, struct error *err) {
    static char name[PATH_MAX], data[ENTRY_MAX_DATA_BYTES + 1];
    for (struct entry_head head; fread(&head, sizeof(head), 1, entries) == 1;) {
        if (head.name_len >= sizeof(name) || head.data_len >= sizeof(data))
            return error_set(err, ERR_INVALID, "an entry's name or target is too long");
        if (fread(name, 1, head.name_len, entries) != head.name_len ||
            fread(data, 1, head.data_len, entries) != head.data_len)
            break;
        name[head.name_len] = data[head.data_len] = '\0';
        if (head.kind == ENTRY_FAILURE)
            return error_set(err, ERR_FAILED, "%s", data);
        if (head.kind == ENTRY_DATA ? add_data(installer, span_of(data, head.data_len), err) < 0
                                    : close_file(installer, err) < 0 ||
                                          add_entry(installer, &head, name, data, err) < 0)
            return -1;
    }
    return 0;
}

/* It is left for `finish` to reap, so that its ID stays safe to signal. */
static int await_getter(struct error *err) {
    siginfo_t end = {0};
    TEMP_FAILURE_RETRY(waitid(P_PID, (id_t)getter_pid, &end, WEXITED | WNOWAIT));
    if (end.si_code != CLD_EXITED)
        return error_set(err, ERR_FAILED, "the download was ended by signal %d", end.si_status);
    return end.si_status ? error_set(err, ERR_FAILED, "the download was cut short") : 0;
}

static int install(const struct download_order *order, struct error *err) {
    CLEANUP(getter_plan_clear) struct getter_plan plan = {0};
    CLEANUP(user_clear) struct user owner = {0};
    if (getter_plan(order->artifact, &plan, err) < 0 ||
        user_find(geteuid() ? "" : order->owner, &owner, err) < 0)
        return -1;
    FILE *entries = start_getter(&plan, order->scratch_dir, err);
    if (!entries)
        return -1;
    /* Opened before any write, so that syncfs reports the failure of each. */
    AUTO_CLOSE int root = open(order->root, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (root < 0)
        return error_errno(err, "open the allocation's folder");
    struct installer installer = {
        .order = order,
        .folder = {order->root, owner.is_named ? owner.uid : (uid_t)-1,
                   owner.is_named ? owner.gid : (gid_t)-1, &installer.entries},
        .file = -1,
    };
    if (order->artifact->mode == ARTIFACT_FILE)
        installer.sole_name = *order->artifact->destination ? "" : plan.name;
    if (add_entries(&installer, entries, err) < 0 || await_getter(err) < 0)
        return -1;
    if (installer.sole_name && !installer.files)
        return refuse_for_mode(err);
    if (!installer.entries)
        return error_set(err, ERR_INVALID, "the archive is empty");
    if (close_file(&installer, err) < 0)
        return -1;
    /* The agent now records the artifact as fetched for good. An fsync of each file and folder
     * would take minutes for a large archive. */
    return syncfs(root) < 0 ? error_errno(err, "sync the files") : 0;
}

void installer_main(void) {
    struct sigaction stop = {.sa_handler = on_signal};
    sigfillset(&stop.sa_mask);
    sigaction(SIGTERM, &stop, NULL);
    sigaction(SIGALRM, &stop, NULL);
    alarm(ARTIFACT_MAX_MINUTES * 60);
    prctl(PR_SET_PDEATHSIG, SIGTERM);

    struct error err;
    json_t *encoded = json_loadf(stdin, 0, NULL);
    struct download_order *order =
        encoded ? record_decode(&download_order_type, encoded, &err) : NULL;
    if (!order || !order->artifact || order->agent_pid != getppid())
        finish("only a node's agent runs \"orch " DOWNLOAD_COMMAND "\"\n");
    finish(install(order, &err) < 0 ? err.message : NULL);
}
