#include "node/alloc/task_files.h"

#include <unistd.h>

#include "base/text.h"
#include "model/job/task_path.h"
#include "node/alloc/task_history.h"
#include "node/task/mounts.h"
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
    /* With their references replaced, in the job's order. */
    json_t *paths; /* see list_paths */
    json_t *artifacts;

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

static json_t *list_paths(const struct task *spec) {
    json_t *templates = json_array(), *artifacts = json_array();
    VEC_EACH (const struct template, template, &spec->templates)
        json_array_append_new(templates, json_pack("{ss ss}", "destination", template->destination,
                                                   "source", template->source));
    VEC_EACH (const struct artifact, artifact, &spec->artifacts)
        json_array_append_new(artifacts,
                              json_pack("{ss}", "destination",
                                        *artifact->destination ? artifact->destination : "local"));
    return json_pack("{so so}", "template", templates, "artifact", artifacts);
}

/* In a path, the variables that name the task's folders are relative, and so mean the same under
 * every driver. */
static int expand_paths(struct task_files *files, struct error *err) {
    struct task_dir relative = *files->dir;
    relative.shared = "../alloc";
    relative.local = "local";
    relative.secrets = "secrets";
    struct placement placement = files->setup->placement;
    placement.isolates_files = false;
    json_auto_t *written = list_paths(files->spec);
    json_decref(files->paths);
    return (files->paths = task_env_expand(placement, &relative, written, err)) ? 0 : -1;
}

static int expand_artifacts(struct task_files *files, struct error *err) {
    json_auto_t *written = json_array();
    VEC_EACH (const struct artifact, artifact, &files->spec->artifacts)
        json_array_append_new(written, record_encode(&artifact_type, artifact));
    json_decref(files->artifacts);
    return (files->artifacts = task_env_expand(files->setup->placement, files->dir, written, err))
               ? 0
               : -1;
}

/* Replaces `*path` with a `field` of the "template" or "artifact" at `index`, resolved. */
static int resolve(const struct task_files *files, const char *block, size_t index,
                   const char *field, char **path, struct error *err) {
    const json_t *paths = json_array_get(json_object_get(files->paths, block), index);
    char *resolved = task_view_resolve(&files->view, json_text_at(paths, field), err);
    if (!resolved)
        return error_wrap(err, "%s", field);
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

static bool is_extra(const struct task_files *files, const char *block, size_t index) {
    AUTO_FREE char *path = NULL;
    struct error ignored;
    const char *own = resolve(files, block, index, "destination", &path, &ignored) < 0
                          ? NULL
                          : path_within(path, files->spec->name);
    return own && !path_within(own, "local") && !path_within(own, "secrets");
}

static bool has_extras(const struct task_files *files) {
    for (size_t i = 0; i < files->spec->templates.count; i++)
        if (is_extra(files, "template", i))
            return true;
    for (size_t i = 0; i < files->spec->artifacts.count; i++)
        if (is_extra(files, "artifact", i))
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
    for (size_t i = 0; i < files->spec->templates.count; i++) {
        struct template *template = record_copy(&template_type, files->spec->templates.items[i]);
        vec_push(&rendering->templates, template);
        if (resolve(files, "template", i, "destination", &template->destination, err) < 0 ||
            (*template->source &&
             resolve(files, "template", i, "source", &template->source, err) < 0))
            return error_wrap(err, "template %zu", i + 1);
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

static int start_download(struct task_files *files, size_t index, struct error *err) {
    AUTO_FREE char *destination = NULL;
    if (resolve(files, "artifact", index, "destination", &destination, err) < 0)
        return -1;
    CLEANUP(artifact_freep)
    struct artifact *artifact =
        record_decode(&artifact_type, json_array_get(files->artifacts, index), err);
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
    if (files->is_interrupted)
        finish(files, FILES_INTERRUPTED);
    else if (!lacks_artifacts(files))
        start_rendering(files);
    else if (start_download(files, (size_t)files->setup->progress->fetched_artifacts, &err) < 0)
        on_downloaded(files, &err);
}

void task_files_prepare(struct task_files *files, const struct driver *driver, const char *user) {
    files->user = user;
    files->is_interrupted = false;
    files->runs_image = driver->has_own_users;
    files->view.is_chroot = files->setup->placement.isolates_files && !files->runs_image;
    bool has_files = files->spec->templates.count || files->spec->artifacts.count;
    if ((has_files && expand_paths(files, &files->err) < 0) ||
        (lacks_artifacts(files) && expand_artifacts(files, &files->err) < 0)) {
        finish(files, FILES_FAILED);
        return;
    }
    if (lacks_artifacts(files))
        history_add(files->setup, "Downloading Artifacts", "Client is downloading artifacts");
    fetch_next(files);
}

void task_files_interrupt(struct task_files *files) {
    files->is_interrupted = true;
    if (files->download)
        download_interrupt(files->download);
}

int task_files_plan_env(const struct task_files *files, struct task_env *env, struct error *err) {
    if (build_env(files, env, err) < 0)
        return -1;
    if (files->command)
        json_set_text(env->config, "command", files->command);
    return 0;
}

static int refuse_in_volume(const char *path, const struct task_mount *volume, struct error *err) {
    AUTO_FREE char *printable = text_printable(path);
    return error_set(err, ERR_INVALID,
                     "a template or artifact cannot be at %s: a volume is mounted at %s", printable,
                     volume->task_path);
}

int task_files_add_mounts(const struct task_files *files, struct vec *mounts, struct error *err) {
    VEC_EACH (char, path, &files->extras) {
        /* Its mount point would be made in the volume, and stay there. */
        VEC_EACH (const struct task_mount, volume, mounts)
            if (path_within(path, volume->task_path))
                return refuse_in_volume(path, volume, err);
        AUTO_FREE char *host_path = xasprintf("%s%s", files->dir->own, path);
        if (mounts_add(mounts, &(struct task_mount){host_path, .task_path = path}, err) < 0)
            return -1;
    }
    mounts_sort(mounts);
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
    json_decref(files->paths);
    json_decref(files->artifacts);
    string_map_clear(&files->variables);
    strings_clear(&files->extras);
    free(files->command);
    free(files);
}
