#include "node/task/setup/rendering.h"

#include "base/file.h"
#include "base/text.h"
#include "model/job/template_text.h"
#include "node/task/setup/folder.h"

#define MAX_VARIABLES_BYTES (512 * KIB) /* of a task's templates together */

static const char *look_up(void *ctx, const char *name) {
    const struct rendering *rendering = ctx;
    if (text_equal(name, "node.region"))
        name = "NOMAD_REGION";
    return string_map_get(&rendering->env, name) ?: node_lookup(rendering->node, name);
}

static int read_source(const char *root, const char *path, struct buf *text, struct error *err) {
    AUTO_CLOSE int fd = folder_open_file(root, path, err);
    if (fd < 0 || fd_read_all(fd, MAX_TEMPLATE_BYTES, text, err) < 0)
        return -1;
    return strlen(buf_text(text)) == text->len ? 0 : error_set(err, ERR_INVALID, "it is not text");
}

static int render(const struct rendering *rendering, const struct template *template,
                  const char *root, struct buf *result, struct error *err) {
    AUTO_BUF struct buf source = {0};
    if (*template->source && read_source(root, template->source, &source, err) < 0)
        return error_wrap(err, "source");
    const struct template_scope scope = {template->left_delimiter, template->right_delimiter,
                                         look_up, (void *)rendering};
    if (template_render(*template->source ? buf_text(&source) : template->data, &scope, result,
                        err) < 0)
        return -1;
    const struct alloc_folder folder = {root, (uid_t) template->uid, .gid = (gid_t) template->gid};
    AUTO_CLOSE int fd = folder_create_file(&folder, template->destination, err);
    if (fd < 0 || fd_write_all(fd, buf_span(result), err) < 0 ||
        folder_finish_file(&folder, fd, template_mode(template), err) < 0)
        return error_wrap(err, "destination");
    return 0;
}

int rendering_run(const struct rendering *rendering, const char *root, struct string_map *variables,
                  struct error *err) {
    size_t variables_bytes = 0;
    for (size_t i = 0; i < rendering->templates.count; i++) {
        const struct template *template = rendering->templates.items[i];
        AUTO_BUF struct buf result = {0};
        if (render(rendering, template, root, &result, err) < 0)
            return error_wrap(err, "template %zu", i + 1);
        if (template->is_env && (variables_bytes += result.len) > MAX_VARIABLES_BYTES)
            return error_set(err, ERR_TOO_LARGE, "the templates with env = true exceed %zu KiB",
                             MAX_VARIABLES_BYTES / KIB);
        if (template->is_env && env_file_parse(buf_text(&result), variables, err) < 0)
            return error_wrap(err, "template %zu: its variables", i + 1);
    }
    return 0;
}

void rendering_clear(struct rendering *rendering) {
    VEC_EACH (struct template, template, &rendering->templates)
        record_free(&template_type, template);
    vec_clear(&rendering->templates);
    string_map_clear(&rendering->env);
    record_free(&node_type, TAKE(rendering->node));
}
