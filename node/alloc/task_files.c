#include "node/alloc/task_files.h"

#include <unistd.h>

#include "base/text.h"
#include "model/job/task_path.h"
#include "node/alloc/task_history.h"
#include "node/task/setup/download.h"
#include "node/task/setup/rendering.h"
#include "node/task/setup/task_view.h"

struct task_files {
    const struct task_setup *setup;
    const struct task *spec;
    const struct task_dir *dir;
    files_done_fn *done;
    void *ctx;
    const char *user;
    bool runs_image, is_interrupted, is_rendered;
    struct download *download;

    /* While another thread works, these are its own. */
    struct task_view view;
    struct rendering rendering;
    struct string_map variables; /* from the templates */
    char *command;               /* as the job has it, and then as found; may be NULL */
    bool has_extras;
    struct strings extras;
    int result;
    struct error err;
};

/* Replaces the references in `json` as those in the task's `config` are. */
static json_t *expand(struct placement placement, const struct task_dir *dir, json_t *json,
                      struct error *err) {
    struct task task = *placement.task; /* borrows */
    task.config = json;
    placement.task = &task;
    CLEANUP(task_env_clear) struct task_env env = {0};
    return task_env_build(&env, &placement, dir, err) < 0 ? NULL : json_incref(env.config);
}

/* Replaces the references in `*path`, and then resolves it. There the variables that name the
 * task's folders are relative, and so mean the same under every driver. */
static int resolve(const struct task_files *files, const char *what, char **path,
                   struct error *err) {
    struct task_dir relative = *files->dir;
    relative.shared = "../alloc";
    relative.local = "local";
    relative.secrets = "secrets";
    struct placement placement = files->setup->placement;
    placement.isolates_files = false;
    json_auto_t *written = json_string(*path);
    json_auto_t *expanded = expand(placement, &relative, written, err);
    char *resolved =
        expanded ? task_view_resolve(&files->view, json_string_value(expanded), err) : NULL;
    if (!resolved)
        return error_wrap(err, "%s", what);
    free(*path);
    *path = resolved;
    return 0;
}

static int build_env(const struct task_files *files, struct task_env *env, struct error *err) {
    struct placement placement = files->setup->placement;
    struct task task = *files->spec; /* borrows */
    CLEANUP(string_map_clear) struct string_map own = {0};
    string_map_merge(&own, &task.env);
    for (size_t i = 0; i < files->variables.count; i++) {
        AUTO_BUF struct buf escaped = {0}; /* a template's values hold no references */
        for (const char *c = files->variables.pairs[i].value; *c; c++)
            buf_append(&escaped, text_after(c, "${") ? span_of_text("$$") : span_of(c, 1));
        string_map_set(&own, files->variables.pairs[i].key, buf_text(&escaped));
    }
    task.env = own;
    if (files->variables.count)
        placement.task = &task;
    return task_env_build(env, &placement, files->dir, err);
}

static void finish(struct task_files *files, enum files_result result) {
    files->done(files->ctx, files->is_interrupted ? FILES_INTERRUPTED : result, &files->err);
}

/* The last step: what the driver must be told. */

static bool is_extra(const struct task_files *files, const char *destination) {
    AUTO_FREE char *path = xstrdup(destination);
    struct error ignored;
    const char *own = resolve(files, "destination", &path, &ignored) < 0
                          ? NULL
                          : path_within(path, files->spec->name);
    return own && !path_within(own, "local") && !path_within(own, "secrets");
}

static bool has_extras(const struct task_files *files) {
    VEC_EACH (const struct template, template, &files->spec->templates)
        if (is_extra(files, template->destination))
            return true;
    VEC_EACH (const struct artifact, artifact, &files->spec->artifacts)
        if (*artifact->destination && is_extra(files, artifact->destination))
            return true;
    return false;
}

static void survey(void *ctx) {
    struct task_files *files = ctx;
    AUTO_FREE char *written = files->command;
    files->command = task_view_find_command(&files->view, written);
    strings_clear(&files->extras);
    files->result =
        files->has_extras ? task_view_list_extras(&files->view, &files->extras, &files->err) : 0;
}

static void on_surveyed(void *ctx) {
    struct task_files *files = ctx;
    finish(files, files->result < 0 ? FILES_FAILED : FILES_READY);
}

/* The command may be a file of another task of the group. */
static void start_survey(struct task_files *files) {
    CLEANUP(task_env_clear) struct task_env env = {0};
    if (files->runs_image || !group_setup_block(files->setup->placement.group)) {
        finish(files, FILES_READY);
    } else if (build_env(files, &env, &files->err) < 0) {
        finish(files, FILES_FAILED);
    } else {
        text_replace(&files->command, json_text_at(env.config, "command"));
        files->has_extras = files->view.is_chroot && has_extras(files);
        loop_work(survey, on_surveyed, files);
    }
}

/* Templates. */

static int plan_rendering(struct task_files *files, struct error *err) {
    struct rendering *rendering = &files->rendering;
    CLEANUP(task_env_clear) struct task_env env = {0};
    string_map_clear(&files->variables);
    if (build_env(files, &env, err) < 0)
        return -1;
    string_map_merge(&rendering->env, &env.variables);
    rendering->node = record_copy(&node_type, files->setup->placement.node);
    VEC_EACH (const struct template, written, &files->spec->templates) {
        struct template *template = record_copy(&template_type, written);
        vec_push(&rendering->templates, template);
        if (resolve(files, "destination", &template->destination, err) < 0 ||
            (*template->source && resolve(files, "source", &template->source, err) < 0))
            return error_wrap(err, "template %zu", rendering->templates.count);
    }
    return 0;
}

static void render(void *ctx) {
    struct task_files *files = ctx;
    files->result =
        rendering_run(&files->rendering, files->view.root, &files->variables, &files->err);
}

static void save_locale(const struct task_files *files) {
    struct string_map *locale = &files->setup->progress->locale;
    for (const char *const *name = locale_variables; *name; name++) {
        const char *value = string_map_get(&files->variables, *name);
        AUTO_FREE char *cut = value && *value ? text_cut(value, 100) : NULL;
        if (cut)
            string_map_set(locale, *name, cut);
    }
    if (locale->count)
        files->setup->notify(files->setup->ctx, true);
}

static void on_rendered(void *ctx) {
    struct task_files *files = ctx;
    rendering_clear(&files->rendering);
    files->is_rendered = files->result == 0;
    if (!files->is_rendered) {
        finish(files, FILES_FAILED);
        return;
    }
    save_locale(files);
    start_survey(files);
}

static void start_rendering(struct task_files *files) {
    if (files->is_rendered || !files->spec->templates.count)
        start_survey(files);
    else if ((files->result = plan_rendering(files, &files->err)) < 0)
        on_rendered(files);
    else
        loop_work(render, on_rendered, files);
}

/* Artifacts. */

static void fetch_next(struct task_files *files);

static void on_downloaded(void *ctx, const struct error *err) {
    struct task_files *files = ctx;
    struct task_progress *progress = files->setup->progress;
    files->download = NULL;
    if (err) {
        files->err = *err;
        error_wrap(&files->err, "artifact %jd", (intmax_t)progress->fetched_artifacts + 1);
        finish(files, FILES_DOWNLOAD_FAILED);
        return;
    }
    progress->fetched_artifacts++;
    files->setup->notify(files->setup->ctx, true);
    fetch_next(files);
}

static int start_download(struct task_files *files, const struct artifact *written,
                          struct error *err) {
    AUTO_FREE char *destination = xstrdup(*written->destination ? written->destination : "local");
    if (resolve(files, "destination", &destination, err) < 0)
        return -1;
    json_auto_t *encoded = record_encode(&artifact_type, written);
    json_auto_t *expanded = expand(files->setup->placement, files->dir, encoded, err);
    CLEANUP(artifact_freep)
    struct artifact *artifact = expanded ? record_decode(&artifact_type, expanded, err) : NULL;
    if (!artifact || !artifact_url(artifact->source, err))
        return -1;
    const struct download_order order = {
        .artifact = artifact,
        .root = files->dir->root,
        .destination = destination,
        .scratch_dir = (char *)files->setup->state_dir,
        .owner = artifact->chowns ? (char *)files->user : "",
        .agent_pid = getpid(),
    };
    files->download = download_start(&order, on_downloaded, files, err);
    return files->download ? 0 : -1;
}

static bool lacks_artifacts(const struct task_files *files) {
    return (size_t)files->setup->progress->fetched_artifacts < files->spec->artifacts.count;
}

static void fetch_next(struct task_files *files) {
    struct error err;
    int64_t next = files->setup->progress->fetched_artifacts;
    if (files->is_interrupted)
        finish(files, FILES_INTERRUPTED);
    else if (!lacks_artifacts(files))
        start_rendering(files);
    else if (start_download(files, files->spec->artifacts.items[next], &err) < 0)
        on_downloaded(files, &err);
}

void task_files_prepare(struct task_files *files, const struct driver *driver, const char *user) {
    files->user = user;
    files->is_interrupted = false;
    files->runs_image = driver->has_own_users;
    files->view.is_chroot = files->setup->placement.isolates_files && !files->runs_image;
    if (lacks_artifacts(files))
        history_add(files->setup, "Downloading Artifacts", "Client is downloading artifacts");
    fetch_next(files);
}

void task_files_interrupt(struct task_files *files) {
    files->is_interrupted = true;
    if (files->download)
        download_interrupt(files->download);
}

int task_files_plan_run(const struct task_files *files, struct task_env *env, struct vec *mounts,
                        struct error *err) {
    if (build_env(files, env, err) < 0)
        return -1;
    if (files->command)
        json_set_text(env->config, "command", files->command);
    VEC_EACH (const char, path, &files->extras) {
        struct task_mount *mount = NEW(struct task_mount);
        mount->host_path = xasprintf("%s%s", files->dir->own, path);
        mount->task_path = xstrdup(path);
        vec_push(mounts, mount);
    }
    return 0;
}

struct task_files *task_files_new(const struct task_setup *setup, const struct task_dir *dir,
                                  files_done_fn *done, void *ctx) {
    struct task_files *files = NEW(struct task_files);
    const struct task *spec = setup->placement.task;
    *files = (struct task_files){setup, spec, dir,
                                 done,  ctx,  .view = {.root = dir->root, .task = spec->name}};
    return files;
}

void task_files_free(struct task_files *files) {
    string_map_clear(&files->variables);
    strings_clear(&files->extras);
    free(files->command);
    free(files);
}
